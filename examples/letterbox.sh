#!/bin/sh
# The same with one request, to a server that has examples/models. The model's input is saved as input.npy.
# Usage: sh letterbox.sh PHOTO LEFT TOP RIGHT BOTTOM
set -eu
photo=$1
shift

curl -sS --fail-with-body --data-binary "@$photo" -H 'Content-Type: image/*' -H 'Accept: application/x-npy' \
  -o input.npy -D - "${PADSERVE_URL:-http://127.0.0.1:8000}/v1/letterbox?model=yolo640" |
  awk -F '[ ,\r]+' -v box="$*" '
    tolower($1) == "padserve-paddings:" { top = $2; left = $4 }
    tolower($1) == "padserve-scale:" { y = $2; x = $3 }
    END {
      if (!x) { system("cat input.npy >&2"); exit 1 }
      split(box, b, " ")
      printf "[%g, %g, %g, %g]\n", (b[1] - left) / x, (b[2] - top) / y, (b[3] - left) / x, (b[4] - top) / y
    }'
