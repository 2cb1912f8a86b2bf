"""What the passes share: the lowered primitives, and facts about elements, costs and shapes."""
