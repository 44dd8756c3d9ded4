"""`python -m jaxsemiring`."""

from jaxsemiring.cli import main

if __name__ == "__main__":
    main()
