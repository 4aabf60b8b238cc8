"""nginx as people put it before an app: under a path prefix, which it strips."""

import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import ROOT, need_program
from tools.launcher import Process, free_port

_PREFIX = "/lab/padding"
_FROM_THE_MANUAL = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/playground.md").read_text(), re.DOTALL)[0]
_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path requests;
    proxy_temp_path replies;
    fastcgi_temp_path unused;
    scgi_temp_path unused;
    uwsgi_temp_path unused;
    server {{
        listen 127.0.0.1:{port};
        {location}
        location / {{ return 404; }}
    }}
}}
"""


@contextmanager
def nginx_under_prefix(url):
    """Gives the address at which it serves `url`."""
    with tempfile.TemporaryDirectory(prefix="padserve-nginx-") as folder:
        port, file = free_port(), Path(folder, "nginx.conf")
        location = _FROM_THE_MANUAL.replace("/padserve", _PREFIX).replace("http://127.0.0.1:8000", url)
        file.write_text(_CONFIGURATION.format(port=port, location=location))
        with Process([need_program("nginx"), "-e", "stderr", "-p", folder, "-c", file], port, ready_path=None) as proxy:
            yield proxy.url + _PREFIX
