"""A pytest plugin that keeps only a few tests, which between them use every dependency.

Run them with `python -m pytest -p tests.dependencies`.
"""

import pytest

#: Folders, files or test functions, by name, with the libraries that each is here for.
CHOSEN = {
    "test_the_commands_take_events_from_the_topics_to_scores": "confluent-kafka, typer, rich, structlog, jgo",
    "test_forked_workers_and_their_parent_all_go_on_following": "Numba's compiler lock",
    "test_serve_becomes_ready_with_the_first_model_and_stops_on_sigterm": "uvloop",
    "test_tokens.py": "the constructors of confluent-kafka",
    "test_scanner.py": "numba, llvmlite, msgpack, msgspec",
    "formats": "numpy, msgspec, zstandard",
    "golden": "rocksdict, zstandard",
    "test_store.py": "rocksdict",
    "test_a_bad_configuration": "msgspec",
    "test_avro.py": "fastavro, the schema registry's client",
    "test_protobuf.py": "protobuf",
    "test_http.py": "msgspec, prometheus-client",
    "test_connection.py": "uvicorn, httptools",
    "test_server.py": "prometheus-client, chartkick",
    "test_a_table_reads_the_same_however_it_was_saved": "duckdb",
    "test_times_are_read_in_their_usual_spellings": "duckdb",
    "test_parquet_types_become_the_values_a_scorer_would_get": "duckdb, pyarrow",
    "test_files_of_no_rows_give_an_empty_log": "pyarrow",
    "test_archives_give_the_same_events": "py7zr",
    "test_a_damaged_archive_is_named": "py7zr",
    "test_trees_that_are_fitted_on_a_sample_still_predict_the_whole_logs_rate": "scikit-learn, xgboost",
    "test_users_text_stays_text_in_the_page_and_it_refers_to_nothing_outside": "jinja2, plotly",
}


def _names(item):
    return {*item.path.relative_to(item.config.rootpath).parts, item.originalname}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if missing := CHOSEN.keys() - set().union(*map(_names, items)):
        raise pytest.UsageError(f"tests/dependencies.py lists tests that do not exist: {sorted(missing)}")
    config.hook.pytest_deselected(items=[item for item in items if _names(item).isdisjoint(CHOSEN)])
    items[:] = [item for item in items if not _names(item).isdisjoint(CHOSEN)]
