name: Bug report
description: A wrong result, a wrong verdict or a crash
body:
  - type: textarea
    id: what
    attributes:
      label: What happened
      description: The command or program, what it printed, and what you expected.
    validations:
      required: true
  - type: textarea
    id: versions
    attributes:
      label: Versions
      description: The output of `einloom --version` and `einloom devices`, and your processor.
      render: text
    validations:
      required: true
  - type: textarea
    id: reproducer
    attributes:
      label: Reproducer
      description: >-
        If an op is wrong, or is called wrong, run `einloom reduce run.einloom -o repro`. Paste
        `repro/summary.md`, and attach the folder as a zip file. It holds the op's inputs, which
        may be a part of your weights. Do not attach the whole capture: it holds your prompt too.
