project:
  output-dir: _docs

website:
  title: "rishi"
  site-url: "/"
  description: "Chat with models on your own machine, from a notebook: tools, approval, streaming, thinking, media and typed output."
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
