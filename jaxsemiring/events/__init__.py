"""Events as plain descriptions. Whatever has labelled arcs can say which of them an event names."""
