"""One file for each way of fitting an eraser, and the parts that they share."""
