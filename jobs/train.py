"""For torchrun: `torchrun --nproc-per-node gpu jobs/train.py retrain RUN --budgets 100,200`."""

from lofar_training.cli import main

if __name__ == "__main__":
    main()
