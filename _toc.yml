format: jb-book
root: book/index
chapters:
  - file: book/bibliography
