"""`python -m lofar_training` is `lofar-train`."""

from lofar_training.cli import main

main()
