"""Adds to the site what lies outside docs/: the README, the examples and the two APIs."""

import re
import subprocess
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def add(path: str, text: str) -> None:
        files.append(File.generated(config, path, content=text))

    for page, name in [
        ("index.md", "README.md"),
        ("changelog.md", "CHANGELOG.md"),
        ("contributing.md", "CONTRIBUTING.md"),
    ]:
        add(
            page,
            (ROOT / name)
            .read_text()
            .replace("](docs/", "](")
            .replace("](CONTRIBUTING", "](contributing")
            .replace("](CHANGELOG", "](changelog")
            .replace("](LICENSE", "](LICENSE.txt"),
        )
    add("LICENSE.txt", (ROOT / "LICENSE").read_text())
    # mkdocstrings leaves out a method that the stubs give only as overloads.
    register = "`TransferEngine.register` is described in [Python](python.md#transfers)."
    add("python-api.md", f"# Python API\n\n{register}\n\n::: gpuwire\n")
    links = '<a href="cpp/annotated.html">classes</a> or <a href="cpp/files.html">headers</a>'
    add("cpp-api.md", f"# C++ API\n\nBrowse the {links}.\n")
    for folder in ["examples", "plugins", "include"]:
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                # As text, so that a browser shows it.
                files.append(
                    File.generated(config, f"{path.relative_to(ROOT)}.txt", abs_src_path=str(path))
                )
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    def relink(link: re.Match[str]) -> str:
        text, up, path = link.groups()
        return f"`{path}`" if (ROOT / path).is_dir() else f"[{text}]({up}{path}.txt)"

    markdown = markdown.replace("](../CHANGELOG", "](changelog")
    return re.sub(
        r"\[([^]]+)\]\(((?:\.\./)*)\.\./((?:examples|plugins|include)[^)]*)\)", relink, markdown
    )


def on_post_build(config: MkDocsConfig) -> None:
    settings = (Path(__file__).with_name("Doxyfile")).read_text()
    settings += f"HTML_OUTPUT = {config.site_dir}/cpp\n"
    subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT, check=True)
