"""`python -m lungfed` is `lungfed`."""

from lungfed.cli import main

if __name__ == "__main__":
    main()
