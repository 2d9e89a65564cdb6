import re
from pathlib import Path

from streamer.kafka.tokens import with_token_source

MANUAL = Path(__file__).parents[2] / "docs" / "cluster.md"


def test_the_manuals_name_finds_the_signer_for_msk(tmp_path, monkeypatch):
    """`MSKAuthTokenProvider` looks like a class, but is a module that its package does not import."""
    package = tmp_path / "aws_msk_iam_sasl_signer"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "MSKAuthTokenProvider.py").write_text("def generate_auth_token(region): return 'signed', 1e13")
    (name,) = re.findall(r'oauth_cb = "(aws_msk.*)"', MANUAL.read_text())
    monkeypatch.syspath_prepend(tmp_path)
    assert with_token_source({"oauth_cb": name})["oauth_cb"](None)[0] == "signed"
