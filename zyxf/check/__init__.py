"""`python -m zyxf check`: runs every template that a device uses, and compares it with the evaluator."""
