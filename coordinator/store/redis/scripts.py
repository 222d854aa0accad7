"""The Lua scripts. They only compare, set and index, and know nothing about transactions.

Each works on one partition: KEYS are its hash of cells and its index. ARGV[1] is 1 if the script must write something
even where it changes nothing. WAIT covers only a connection's own writes, and all that came before them.
"""

import hashlib
from typing import NamedTuple

LOST = "TCCLOST"

# A partition's keys are never empty. So if one is missing, the server has lost it, and must not answer "not found".
_START = f"""
local cells, index = KEYS[1], KEYS[2]
if redis.call('EXISTS', cells, index) < 2 then return redis.error_reply('{LOST} partition') end
if ARGV[1] == '1' then redis.call('HSET', cells, '', '') end
"""

# For each change: a count, and then that many of (field, expected start, value). Gives 1 or 0 for each change.
_WRITE = """
local function entries_of(value)
    return value and value ~= '' and select(2, struct.unpack('>Hc0I4c0', value)) or ''
end

local function reindex(field, old, new)
    local gone, removed, added, at, entry = {}, {}, {}, 1
    while at <= #old do
        entry, at = struct.unpack('>Hc0', old, at)
        gone[entry] = true
    end
    at = 1
    while at <= #new do
        entry, at = struct.unpack('>Hc0', new, at)
        if gone[entry] then
            gone[entry] = nil
        else
            added[#added + 1] = '0'
            added[#added + 1] = entry .. field
        end
    end
    for entry in pairs(gone) do removed[#removed + 1] = entry .. field end
    if removed[1] then redis.call('ZREM', index, unpack(removed)) end
    if added[1] then redis.call('ZADD', index, unpack(added)) end
end

local results, at = {}, 2
while at <= #ARGV do
    local first, last, stored, matches = at + 1, at + 3 * ARGV[at], {}, true
    for i = first, last, 3 do
        local value, expected = redis.call('HGET', cells, ARGV[i]), ARGV[i + 1]
        stored[i] = value
        matches = matches and (expected == '*' or expected == (value and value:sub(1, #expected) or '-'))
    end
    for i = first, matches and last or 0, 3 do
        local field, value = ARGV[i], ARGV[i + 2]
        reindex(field, entries_of(stored[i]), entries_of(value))
        if value == '' then redis.call('HDEL', cells, field) else redis.call('HSET', cells, field, value) end
    end
    results[#results + 1], at = matches and '1' or '0', last + 1
end
return table.concat(results)
"""

_READ = """
local values = {}
for i = 2, #ARGV do values[i - 1] = redis.call('HGET', cells, ARGV[i]) end
return values
"""

# A command and a limit, then pairs of bounds. Gives the first entries of each range.
_SCAN = """
local found = {}
for i = 4, #ARGV, 2 do
    found[#found + 1] = redis.call(ARGV[2], index, ARGV[i], ARGV[i + 1], 'LIMIT', '0', ARGV[3])
end
return found
"""

# An offset and a limit, then pairs of bounds. Entries that agree up to the first zero byte after the offset are a
# group. Gives the first entry and the size of each group, and never walks through a group.
_GROUPS = """
local found, most = {}, 2 * ARGV[3]
for i = 4, #ARGV, 2 do
    local from, to = ARGV[i], ARGV[i + 1]
    local left = redis.call('ZLEXCOUNT', index, from, to)
    while left > 0 and #found < most do
        local entry = redis.call('ZRANGEBYLEX', index, from, to, 'LIMIT', '0', '1')[1]
        from = '[' .. entry:sub(1, entry:find('\\0', ARGV[2] + 1, true) - 1) .. '\\1'
        local after = redis.call('ZLEXCOUNT', index, from, to)
        found[#found + 1] = entry
        found[#found + 1] = left - after
        left = after
    end
end
return found
"""

_CREATE = """
redis.call('HSET', KEYS[1], '', '')
return redis.call('ZADD', KEYS[2], '0', '')
"""


class Script(NamedTuple):
    source: bytes
    digest: bytes


def _script(flags: str, *parts: str) -> Script:
    source = "".join([f"#!lua flags={flags}", *parts]).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


ADD = _script("", _START, _WRITE)  # For new work. A server at maxmemory refuses only this one.
WRITE = _script("allow-oom", _START, _WRITE)
READ = _script("allow-oom", _START, _READ)
SCAN = _script("no-writes", _START, _SCAN)
GROUPS = _script("no-writes", _START, _GROUPS)
TIME = _script("no-writes", "\nreturn redis.call('TIME')")
CREATE = _script("allow-oom", _CREATE)
