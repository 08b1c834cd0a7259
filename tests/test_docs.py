"""The manual builds, and its examples and commands run as written."""

import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from manual_files import make_files

from recurra.cli import main
from recurra.cli.arguments import build_parser
from recurra.models.stacking import BUILT_IN_CELLS
from recurra.tasks.registry import TASKS

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
# Each page with Python examples, and what they should leave behind.
RESULTS = {
    "README.md": "outputs.requires_grad",
    "docs/writing-a-cell.md": "spikes.requires_grad",
    "docs/course/one-step.md": "loss.round(4) == 3.4329 and states[1].round(4)[0] == 0.6266",
    "docs/course/bptt.md": "loss < 1.5 and sum(generate(w) in sentences for _ in range(50)) > 40",
    "docs/course/gates.md": "lstm_error < 0.02 < 0.1 < vanilla_error and gated.verdict == 'steady'",
    "docs/course/spikes.md": "accuracy > 0.9",
    "docs/moving/torch.md": "outputs.shape == (30, 4, 16)",
    "docs/moving/snntorch.md": "ours.any()",
    "docs/moving/norse.md": "spikes.any()",
    "docs/moving/reservoirpy.md": "theirs.shape == ours.shape",
    "docs/caption.md": "answers == [{'text': 'a blue sky'}]",
    "docs/cells.md": "not cell.connectivity.diagonal().any()",
    "docs/drop-ins.md": "output.shape == (100, 16, 128)",
    "docs/language-models.md": "probabilities.shape == (88,)",
    "docs/gpu.md": "layer.cell.input.weight.grad.any()",
    "docs/layers.md": "report.path == 'compiled'",
    "docs/regress.md": "scores['mae'] < scores['baseline']['mae'] / 2",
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
PEERS = {"norse": "norse.torch", "reservoirpy": "reservoirpy", "snntorch": "snntorch"}
# Pages whose commands run, on files from `manual_files`. All other commands are only parsed.
SESSIONS = [
    "README.md",
    *(f"docs/{name}.md" for name in ("index", "explain", "course/one-step", "course/gates")),
    *(f"docs/{name}.md" for name in ("language-models", "classify", "regress", "tag")),
    *(f"docs/{name}.md" for name in ("translate", "caption", "transcribe", "forecast")),
]
QUICK = ["--epochs", "1", "--units", "8", "--layers", "1", "--quiet"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    """The arguments of each `recurra` command, and the file that its output goes to, if any."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "")
    for arguments, target in re.findall(r"(?:^|-m )recurra (.*?)(?: > (\S+).*)?$", lines, re.M):
        yield shlex.split(arguments, comments=True), target


@pytest.mark.parametrize("page", RESULTS)
def test_the_examples_run_compiled(page, tmp_path, monkeypatch):
    if Path(page).stem in PEERS:
        pytest.importorskip(PEERS[Path(page).stem])
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in blocks(page, "python"):
        exec(example, names)
    assert eval(RESULTS[page], names)


def test_no_page_has_examples_that_are_not_run():
    # The one example of this page is five seeds of an experiment.
    assert {page for page in PAGES if blocks(page, "python")} - {*RESULTS} == {
        "docs/experiments.md"
    }


def test_bptt_takes_forty_lines():
    assert len(blocks("docs/course/bptt.md", "python")[0].splitlines()) <= 40


@pytest.mark.parametrize("page", SESSIONS)
def test_the_commands_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    session = list(commands(page))
    assert session
    for arguments, target in session:
        make_files(arguments)
        if "--minutes" in arguments:
            place = arguments.index("--minutes")
            del arguments[place : place + 2]
        status = main(arguments + QUICK * (arguments[0] == "train"))
        printed = capsys.readouterr()
        assert status == 0, (arguments, printed.err)
        if target:
            Path(target).write_text(printed.out, "utf-8")


def test_every_command_is_in_the_grammar():
    parser = build_parser()
    found = [parser.parse_args(arguments) for page in PAGES for arguments, _ in commands(page)]
    assert {getattr(arguments, "task", None) for arguments in found} >= {*TASKS}


def test_the_readme_links_to_every_page_but_the_generated_ones():
    readme = (ROOT / "README.md").read_text("utf-8")
    linked = {*re.findall(r"\]\((docs/[\w/-]+\.md)", readme)}
    assert linked == {page for page in PAGES[1:] if not page.startswith("docs/reference/")}


def test_the_manual_names_every_built_in_cell():
    page = (ROOT / "docs/cells.md").read_text("utf-8")
    assert [name for name in BUILT_IN_CELLS if f"`{name}`" not in page] == []


def test_the_site_builds_whole_and_needs_no_network(tmp_path):
    pytest.importorskip("mkdocs")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    site = "".join(path.read_text("utf-8") for path in tmp_path.rglob("*.html"))
    assert not re.findall(r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//.*', site)
    assert not re.findall(r".*\|-{3}.*|.*```.*", site), "a table or an example is shown as text"

    packages = ["", ".cells", ".nn", ".learning", ".analysis", ".spiking", ".neuro"]
    packages += [".neuro.plasticity", ".export", ".explain"]
    public = {
        f"{module.__name__}.{name}"
        for module in (import_module(f"recurra{package}") for package in packages)
        for name in module.__all__
        if not isinstance(getattr(module, name), ModuleType)
    }
    anchors = {*re.findall(r'id="([^"]+)"', site)}
    assert sorted(public - anchors) == [], "these lack a docstring"
    assert anchors >= {f"recurra-train-{task}" for task in TASKS}
