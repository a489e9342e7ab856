"""Build the site and the README from the notebooks, and check the links of both."""

import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).resolve().parent.parent
README, SITE = ROOT / 'README.md', ROOT / '_docs'


class Page(HTMLParser):
    "The links and anchors of an HTML file."

    def __init__(self, path: Path):
        super().__init__()
        self.links: list[str] = []
        self.anchors: set[str] = set()
        self.feed(path.read_text('utf-8'))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [value for name, value in attrs if name in ('href', 'src') and value]
        self.anchors |= {value for name, value in attrs if name == 'id' and value}


def find_broken_links() -> list[str]:
    pages = {path: Page(path) for path in SITE.rglob('*.html')}
    broken = [
        f'README.md: {link}'
        for link in re.findall(r'\]\((nbs/.*?)\)', README.read_text('utf-8'))
        if not (ROOT / link).exists()
    ]
    for path, page in pages.items():
        for link in map(urlsplit, page.links):
            if link.scheme or link.netloc:
                continue
            base = SITE if link.path.startswith('/') else path.parent
            target = (base / unquote(link.path).lstrip('/')).resolve() if link.path else path
            has_anchor = not link.fragment or target not in pages or unquote(link.fragment) in pages[target].anchors
            if not target.exists() or target.suffix == '.ipynb' or not has_anchor:
                broken.append(f'{path.relative_to(SITE)}: {link.geturl()}')
    return broken


def write_readme() -> None:
    "Generate README.md, with links that are relative to the repository root."
    subprocess.run(['nbdev-readme'], cwd=ROOT, check=True)
    text = re.sub(r'\[(`[^`]+`)\]\(\S+?\.html#\S+?\)', r'\1', README.read_text('utf-8'))  # nbdev's links to the site
    text = re.sub(r'\]\((?:\./)?(?!\w+:|#)(.*?)\.(?:ipynb|html|md)\)', r'](nbs/\1.ipynb)', text)
    README.write_text(re.sub(r'(?<=[("])images/', 'nbs/images/', text), 'utf-8')


def main() -> str | None:
    if not shutil.which('quarto'):
        return 'Quarto is not on PATH. Install it from quarto.org, or with: conda install -c conda-forge quarto'
    before = README.read_bytes()
    write_readme()
    if '--check' in sys.argv and README.read_bytes() != before:
        README.write_bytes(before)
        return 'README.md differs from nbs/index.ipynb. Run scripts/docs.'
    shutil.rmtree(ROOT / '_proc', ignore_errors=True)  # nbdev-readme removed the sidebar from it.
    subprocess.run(['nbdev-docs'], cwd=ROOT, check=True)
    return '\n'.join(['Broken links:', *broken]) if (broken := find_broken_links()) else None


if __name__ == '__main__':
    sys.exit(main())
