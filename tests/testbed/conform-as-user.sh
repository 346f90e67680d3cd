#!/usr/bin/env bash
# Run a backend's tests as an ordinary user with a subuid range. Further arguments go to pytest.
# Start it as root. That user must be able to read the checkout and its Python.
#   conform-as-user.sh bubblewrap|apptainer STATE_DIR
here=$(dirname "$(realpath "$0")") backend=$1 arguments=("${@:3}")
set -- "$2"
. "$here/lib.sh"

need uidmap docker-registry skopeo bubblewrap
if [[ $backend == apptainer ]]; then
  [[ -x $IMAGES/apptainer/bin/apptainer ]] || micromamba create -qy -p "$IMAGES/apptainer" -c conda-forge apptainer=1.4.5
  PATH=$PATH:$IMAGES/apptainer/bin
fi
# The user cannot reach the engine, so the images come as archives.
mkdir -p "$STATE/archives/testbed"
for image in testbed/{busybox,debian}; do
  [[ -s $STATE/archives/$image ]] || docker save $image >"$STATE/archives/$image"
done

cd "$here/../.."
unset MIMOAGENT_TEST_CACHE
MIMOAGENT_TEST_ARCHIVES=$STATE/archives "$here/as-user.sh" "$STATE/home" \
  pytest -p no:cacheprovider tests/environments -k "$backend" "${arguments[@]}" 9>&-
