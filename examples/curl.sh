#!/bin/sh
# The same service in JSON and in bare bytes.
set -eu
url=${PADSERVE_URL:-http://127.0.0.1:8000}

curl -sS --fail-with-body "$url/v1/pad" -H 'Content-Type: application/json' \
  -d '{"tensor": {"dtype": "int32", "data": [1, 2, 3]}, "paddings": 2, "mode": "reflect"}'
echo

# Five bytes, centred among nine. 46 is a full stop.
printf hello | curl -sS --fail-with-body --data-binary @- \
  "$url/v1/pad/raw?dtype=uint8&shape=-1&fit_shape=9&fit_align=center&pad_value=46"
echo
