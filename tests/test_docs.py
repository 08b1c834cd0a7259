"""The manual's examples run as written, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each page whose examples stand alone, and what they should leave behind.
RESULTS = {
    "README.md": "outputs.requires_grad",
    "docs/writing-a-cell.md": "spikes.requires_grad",
    "docs/learning-rules.md": "prediction.shape == (4, 1)",
    "docs/analysis.md": "len(verdicts) == 2",
    "docs/explain.md": "'finite difference' in page.lower()",
    "docs/classify.md": "scores['accuracy'] > 0.8",
    "docs/closed-loops.md": "report.passed and controller.input.weight.grad.any()",
    "docs/export.md": "np.allclose(output, layer(torch.tensor(tokens))[0][90:].data, atol=1e-5)",
    "docs/forecast.md": "scores['mae'] < scores['baseline']['mae']",
    "docs/hopfield.md": "(recalled == patterns).all() and (np.diff(energies) <= 1e-6).all()",
    "docs/liquid.md": "accuracy > 0.9 and spikes.any()",
    "docs/plasticity.md": "alignment > 0.99 and (weights * cell.signs >= 0).all()",
    "docs/reservoirs.md": "abs(continued - wave[1500:]).max() < 0.01 and accuracy == 1",
    "docs/spiking.md": "spikes.any() and cell.recurrent.weight.grad.any()",
    "docs/taking-apart.md": "trials.score(forgetful).accuracy < 0.65 < decoding.scores[-1]",
    "docs/tables.md": "table.numbers('level')[0] == 1234.5",
    "docs/tag.md": "answers[0]['tags'] == ['PRON', 'VERB', 'DET', 'NOUN']",
    "docs/training.md": "again.outcome.updates == model.outcome.updates",
    "docs/transcribe.md": "answers == [{'text': 'baa'}]",
    "docs/trial-tasks.md": "accuracy > 0.85 > 0.6 > lesioned and 0 < curve.width < 0.1",
    "docs/translate.md": "model.predict(['Good night.']) == [{'text': 'Bonne nuit.'}]",
}


@pytest.mark.parametrize("page", RESULTS)
def test_the_examples_run_compiled(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert eval(RESULTS[page], names)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    targets = {
        page: {
            (page.parent / name).resolve()
            for name in re.findall(r"\]\(([\w./-]+\.md)", page.read_text("utf-8"))
        }
        for page in [ROOT / "README.md", *pages]
    }
    assert set().union(*targets.values()) <= {page.resolve() for page in targets}
    assert targets[ROOT / "README.md"] >= {page.resolve() for page in pages}
