"""From snippets and a template to the source of a kernel."""
