"""The grammar of the command line. Options that are not given are not passed on."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from recurra.cli import commands, demo, explain
from recurra.tasks.options import flag
from recurra.tasks.registry import TASKS, Task


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="recurra", description="Train and use recurrent networks.")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    train = _add_command(choices, "train", "train a model on a file", commands.train)
    tasks = train.add_subparsers(required=True, dest="task", metavar="TASK")
    for name, task in TASKS.items():
        _add_training(_add_command(tasks, name, task.summary, commands.train), task)

    evaluate = _add_model_command(choices, "evaluate", "score a model on a file", commands.evaluate)
    evaluate.add_argument("data", metavar="DATA", help="inputs with their targets")
    evaluate.add_argument("--last", type=float, metavar="FRACTION", help="score only this end")
    _add_json(evaluate, "print one JSON object")
    _add_task_options(evaluate)

    predict = _add_model_command(choices, "predict", "answer each input", commands.predict)
    predict.add_argument("data", metavar="DATA", help="inputs; targets are not needed")
    _add_json(predict, "print a JSON object a line")
    predict.add_argument("--csv", metavar="FILE", help="save the answers for a spreadsheet")
    _add_task_options(predict)

    inspect = _add_model_command(choices, "inspect", "show what a model does", commands.inspect)
    inspect.add_argument("data", metavar="DATA", help="inputs to run the model on")
    inspect.add_argument("--out", default="report.html", metavar="FILE", help="the page to write")

    export = _add_model_command(choices, "export", "write a model as ONNX", commands.export)
    export.add_argument("out", metavar="FILE", help="such as model.onnx")

    _add_sampling(_add_model_command(choices, "generate", "write text or music", commands.generate))
    explain.add_arguments(_add_command(choices, "explain", "work one update by hand", explain.run))
    demo.add_arguments(_add_command(choices, "demo", "run a published experiment", demo.run))
    return parser


def _add_command(
    choices: Any, name: str, summary: str, command: Callable[..., int]
) -> ArgumentParser:
    parser = choices.add_parser(name, help=summary, description=summary, argument_default=SUPPRESS)
    parser.set_defaults(command=command)
    return parser


def _add_model_command(
    choices: Any, name: str, summary: str, command: Callable[..., int]
) -> ArgumentParser:
    parser = _add_command(choices, name, summary, command)
    parser.add_argument("folder", metavar="DIR", help="the saved model")
    parser.add_argument("--trust-code", action="store_true", help="import the model's own cell")
    parser.add_argument("--device", metavar="NAME", help="PyTorch device (default: cpu)")
    return parser


def _add_json(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", help=meaning)


def _add_task_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("for some tasks").add_argument
    add("--beam", type=int, metavar="N", help="translate, caption: candidates to keep; 1 is greedy")
    add("--future", metavar="FILE", help="forecast: the covariates that are known ahead")
    add("--plot", metavar="FILE", help="forecast: draw the forecasts in this image")
    add("--split", metavar="NAME", help="note sets: the part of the file (default: test)")


def _add_training(parser: ArgumentParser, task: Task) -> None:
    parser.epilog = "Some defaults change with other options."
    parser.add_argument("data", metavar="DATA", help="the file to learn from")
    parser.add_argument("--out", required=True, metavar="DIR", help="where to save the model")
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is in DIR")
    parser.add_argument("--resume", action="store_true", help="continue the run in DIR, if any")
    parser.add_argument(
        "--checkpoint-seconds",
        type=float,
        metavar="S",
        help="time between checkpoints (default: 10, or more if they are slow to write)",
    )
    parser.add_argument("--valid", metavar="DATA", help="validation data (default: part of DATA)")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    defaults = task.options.defaults({})
    for option in fields(task.options):
        values, meaning = option.metadata["values"], option.metadata["meaning"]
        if option.name in defaults:
            meaning += f" (default: {defaults[option.name]})"
        if values.kind is bool:
            parser.add_argument(flag(option.name), action=BooleanOptionalAction, help=meaning)
        else:
            parser.add_argument(
                flag(option.name), type=values.kind, metavar=values.placeholder, help=meaning
            )


def _add_sampling(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--prompt", metavar="TEXT", help="text to continue")
    add("--length", type=int, metavar="N", help="most tokens to add (default: 500; note sets: 64)")
    add("--temperature", type=float, metavar="T", help="0 takes the likeliest token (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    add("--seed", type=int, metavar="S", help="repeat a sample")
    add("--out", metavar="FILE", help="note sets: also write a MIDI file")
    add("--tempo", type=float, metavar="N", help="note sets: steps a minute in that file")
    add("--next", type=int, dest="count", metavar="N", help="list the N likeliest next tokens")
