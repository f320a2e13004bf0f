"""The one reader and writer of CSV files, as pandas, R and spreadsheets save and open them."""

from oko_jax.csv_files.reading import CsvFile, Rows, match_name, open_csv
from oko_jax.csv_files.writing import write_csv

__all__ = ["CsvFile", "Rows", "match_name", "open_csv", "write_csv"]
