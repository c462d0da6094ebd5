"""From pictures to the inputs and truths that a run learns from."""
