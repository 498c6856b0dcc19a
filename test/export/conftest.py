import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.demonstrations import write_bag, write_parameters


@pytest.fixture
def export(cli, tmp_path, caplog):
    """Exports records, or what is in `bags`, and returns the report with the data set's rows."""

    def run(records, *options, out="dataset", **parameters):
        if records:
            write_bag(tmp_path / "bags/run.mcap", records)
        file = write_parameters(tmp_path / "robot.yaml", **parameters)
        outcome = cli("export", "bags", "--params-file", file, "--out", out, "--json", *options)
        assert not list(tmp_path.glob(".*.partial"))
        result = SimpleNamespace(
            log=caplog.text, **vars(outcome), **json.loads(outcome.out or "{}")
        )
        if tables := sorted((tmp_path / out).glob("data/*/*.parquet")):
            columns = pa.concat_tables(map(pq.read_table, tables)).to_pydict()
            result.rows = {key: np.array(values) for key, values in columns.items()}
        return result

    return run
