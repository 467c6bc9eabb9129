"""`python -m feedline`."""

from feedline._cli import main

main()
