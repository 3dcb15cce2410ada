"""One training loop and the engines that take its steps."""
