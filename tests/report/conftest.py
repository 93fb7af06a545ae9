import nbformat
import pytest


@pytest.fixture(scope="session")
def write_notebook():
    def write(path, parameters, *cells):
        """Cells are code, or cells made with nbformat."""
        code = nbformat.v4.new_code_cell
        made = [code(cell) if isinstance(cell, str) else cell for cell in cells]
        nbformat.write(
            nbformat.v4.new_notebook(cells=[code(parameters, metadata={"tags": ["parameters"]}), *made]), path
        )
        return path

    return write
