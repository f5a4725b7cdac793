"""What the service offers over HTTP."""

from pathlib import Path

PAGE_FOLDER = Path(__file__).with_name("page")  # the report borrows its styles and charts
