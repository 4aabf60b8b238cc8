"""nginx as people put it before an app: under a path prefix, which it strips."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import need_program
from tools.launcher import Process, free_port

_PREFIX = "/lab/padding"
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
        client_max_body_size 256m;
        location {prefix}/ {{ proxy_pass {url}/; }}
        location / {{ return 404; }}
    }}
}}
"""


@contextmanager
def nginx_under_prefix(url):
    """Gives the address at which it serves `url`."""
    with tempfile.TemporaryDirectory(prefix="padserve-nginx-") as folder:
        port, file = free_port(), Path(folder, "nginx.conf")
        file.write_text(_CONFIGURATION.format(port=port, prefix=_PREFIX, url=url))
        with Process([need_program("nginx"), "-e", "stderr", "-p", folder, "-c", file], port, ready_path=None) as proxy:
            yield proxy.url + _PREFIX
