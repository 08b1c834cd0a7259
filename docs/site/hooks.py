"""What MkDocs makes from the code: the command-line reference, the examples and code colours."""

import html
import re
from argparse import _SubParsersAction
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel
from pygments.formatters import HtmlFormatter

from recurra.cli.arguments import build_parser

EXAMPLES = Path(__file__).parents[2] / "examples"


def on_files(files, config):
    made = {f"examples/{path.name}": path.read_text("utf-8") for path in EXAMPLES.glob("*.py")}
    made["site/code.css"] = HtmlFormatter().get_style_defs(".highlight")
    for name, content in made.items():
        included = InclusionLevel.INCLUDED
        files.append(File.generated(config, name, content=content, inclusion=included))


def on_page_markdown(markdown, **_):
    if "<!-- commands -->" in markdown:
        return markdown.replace("<!-- commands -->", "\n".join(describe(build_parser())))
    # In a table, GitHub needs a bar within code escaped, and MkDocs would show the backslash.
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
    return markdown.replace("](../examples/", "](examples/")


def describe(parser):
    """Markdown lines for each command under `parser`."""
    branches = [action for action in parser._actions if isinstance(action, _SubParsersAction)]
    if branches:
        for command in branches[0].choices.values():
            yield from describe(command)
        return
    actions = [action for action in parser._actions if action.dest != "help"]
    needed = [spelling(action) for action in actions if action.required]
    optional = [f"[{action.metavar}]" for action in actions if action.nargs == "?"]
    yield f"\n## {parser.prog}\n\n{parser.description[0].upper()}{parser.description[1:]}.\n"
    yield f"```text\n{' '.join([parser.prog, *needed, *optional])} [options]\n```\n"
    yield "| Argument | Meaning |\n|---|---|"
    for action in actions:
        meaning = html.escape(action.help or "", quote=False).replace("|", r"\|")
        yield f"| `{spelling(action)}` | {meaning} |"


def spelling(action):
    return f"{', '.join(action.option_strings)} {action.metavar or ''}".strip()
