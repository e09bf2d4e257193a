#!/bin/sh
# A small MCP server for tests. It writes what happens to it to the file `log` in its folder.
[ -e broken ] && { echo "cannot start with ${TOKEN:-nothing}" >&2; exit 3; }
echo start >>log
[ -p life ] && exec 3>life

reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
say() { reply '"result":{"content":[{"type":"text","text":"'"$1"'"}]}'; }

tools=
for name in pid env die hang freeze fail picture a.b a_b "$(printf '%070d' 0)"; do
    tools="$tools"',{"name":"'"$name"'","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}'
done

while read -r line; do
    id=${line#*\"id\":}
    id=${id%%,*}
    case $line in
    *'"server/discover"'*)
        reply '"result":{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}' ;;
    *'"initialize"'*)
        [ -e newest ] && reply '"error":{"code":-32601,"message":"No such method."}' && continue
        reply '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"test","version":"1"}}' ;;
    *'"tools/list"'*) reply '"result":{"tools":['"${tools#,}"']}' ;;
    *'"ping"'*) reply '"result":{}' ;;
    *'"notifications/cancelled"'*) echo cancelled >>log ;;
    *'"name":"pid"'*) say $$ ;;
    *'"name":"env"'*) say "${TOKEN:-}|${CARGO_MANIFEST_DIR:+inherited}" ;;
    *'"name":"die"'*) echo die >>log && exit 1 ;;
    *'"name":"hang"'*) echo hang >>log ;;
    *'"name":"freeze"'*) exec sleep 3600 ;;
    *'"name":"fail"'*) reply '"result":{"isError":true,"content":[{"type":"text","text":"No such row."}]}' ;;
    *'"name":"picture"'*) reply '"result":{"content":[{"type":"image","mimeType":"image/png","data":"UE5H"}]}' ;;
    *'"name":"a.b"'*) say dotted ;;
    esac
done

# It does not end when its input does, as some real servers do not.
exec sleep 3600
