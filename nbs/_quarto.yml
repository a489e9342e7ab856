project:
  type: website
  render: ['**/*.ipynb', '!tests/']

format:
  html:
    theme: { light: cosmo, dark: darkly }
    toc: true
    code-overflow: wrap
    grid: { body-width: 1000px }

website:
  navbar:
    search: true
  sidebar:
    style: floating
    collapse-level: 1

filters: [source_links.lua]

metadata-files: [nbdev.yml, sidebar.yml]
