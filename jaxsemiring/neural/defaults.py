"""How a network is trained unless it is told, in Python and in a study alike. Its sizes are its config's defaults."""

LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.2
BATCH_SIZE = 32

# With a validation corpus.
MOST_EPOCHS = 200
PATIENCE = 8

# Without one. Nothing then stops a network from learning a small corpus by heart, which by 25 epochs it has begun to.
COURSE_EPOCHS = 12
