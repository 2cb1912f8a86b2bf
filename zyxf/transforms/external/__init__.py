"""What `zyxf.extend` and `zyxf.interpreters` are made of: users' primitives, and views of graphs."""
