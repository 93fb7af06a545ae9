from pathlib import Path

from data.generate.build import write

write(Path(__file__).resolve().parents[1])
