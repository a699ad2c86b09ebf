# Builds a policy folder into OPA's bundle. The kubelet and git-sync both publish a revision by swapping a link.
mode=$1 link=$2 folder=$3 bundle=$4
draft=${bundle%/*}/.draft/bundle.tar.gz
trap 'exit 0' TERM

while :; do
  current=$(readlink -f "$link")
  if [ "$current" != "${seen-}" ]; then
    seen=$current
    tollhouse policy build "$current/$folder" -o "$draft"
    status=$?
    # A replaced revision is being deleted, and what is left of it may be a valid, looser policy.
    [ "$(readlink -f "$link")" = "$current" ] || continue
    [ $status = 0 ] && mv "$draft" "$bundle"
    [ "$mode" = once ] && exit $status
  fi
  sleep 1
done
