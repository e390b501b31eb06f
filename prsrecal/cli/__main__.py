"""``python -m prsrecal.cli`` is ``prsrecal``."""

from prsrecal.cli import main

if __name__ == "__main__":
    main()
