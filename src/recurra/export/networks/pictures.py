"""The convolutions that read a picture."""

from typing import Any

from torch.nn.utils.fusion import fuse_conv_bn_eval

from recurra.export.builder import Value


def encode_pictures(encoder: Any, pixels: Value) -> Value:
    """An `ImageEncoder`: (n, channels, size, size), from 0 to 1, to (n, places, features)."""
    x = pixels * 2 - 1
    for convolution, norm in zip(encoder.layers[::3], encoder.layers[1::3], strict=True):
        fused = fuse_conv_bn_eval(convolution, norm)
        x = x.op("Conv", fused.weight, fused.bias, strides=fused.stride, pads=fused.padding * 2)
        x = x.op("Relu")
    return x.reshape(0, 0, -1).permute(0, 2, 1).shaped(encoder.features)
