"""Events as plain descriptions. A machine says which of its arcs one names, and a grammar which rules and terminals."""
