#!/usr/bin/env bash
# Five hospitals and a coordinator, as six processes that talk TLS under a private authority.
# Each has a folder that stands for its own machine. Needs chary and openssl.
#
#     bash examples/aggregate_tls/run.sh FOLDER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir "${1:?Name a new folder to work in.}" && cd "$1"
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
sites=(north south east west central)
mkdir hub "${sites[@]}"

# The data: scikit-learn's breast cancer set, dealt out in five parts of different sizes.
python - "${sites[@]}" <<'END'
import sys

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

features, benign = load_breast_cancer(return_X_y=True)
features = np.c_[scale(features), np.ones(len(benign))]
for site, rows in zip(sys.argv[1:], np.split(np.arange(len(benign)), [50, 130, 250, 400])):
    np.savez(f"{site}/patients.npz", features=features[rows], benign=benign[rows])
np.savez("hub/model.npz", weights=np.zeros(features.shape[1]))
END

# The coordinator makes an authority, and a certificate for its address. Python 3.13 and later
# insist on these extensions, and not every system's openssl.cnf adds them.
certificate=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30
  -config /dev/null -addext "subjectKeyIdentifier=hash")
"${certificate[@]}" -subj "/CN=Study CA" -keyout hub/ca.key -out ca.pem \
  -addext "basicConstraints=critical,CA:TRUE" -addext "keyUsage=critical,keyCertSign" 2>hub/openssl.log
"${certificate[@]}" -subj "/CN=hub" -keyout hub/tls.key -out hub/tls.pem -CA ca.pem -CAkey hub/ca.key \
  -addext "subjectAltName=IP:127.0.0.1" -addext "authorityKeyIdentifier=keyid" 2>>hub/openssl.log

# Each site makes an identity. The roster, the plan and ca.pem are public, and all hold a copy.
for site in "${sites[@]}"; do chary aggregate identity "$site" --out "$site/site.key"; done
chary aggregate roster ./*/site.pub --out roster.chary
chary aggregate plan 5 --bound 4 --min-weight 50 --max-weight 200 --out plan.chary

shared=(--roster "$PWD/roster.chary" --plan "$PWD/plan.chary")
chary aggregate serve "${shared[@]}" --model hub/model.npz --rounds 5 --out hub/global.npz \
  --port 0 --silence 300 --tls-cert hub/tls.pem --tls-key hub/tls.key 2>hub/log &
hub=$!
until url=$(grep -so 'https://.*' hub/log); do kill -0 $hub; sleep 0.2; done

for site in "${sites[@]}"; do
  (cd "$site" && exec chary aggregate join "$url" "${shared[@]}" --identity site.key \
    --ca ../ca.pem --train "$here/training.py:train" --out final.npz 2>log) &
done
for job in $(jobs -p); do wait "$job"; done
cat hub/log
