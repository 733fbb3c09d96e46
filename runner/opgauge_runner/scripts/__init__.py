"""What every reproducer is made with, whichever source writes it."""
