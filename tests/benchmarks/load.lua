-- For wrk with one thread. Callers start requests for the given time, and every request is then waited for:
-- wrk by itself would drop those in flight, which counts against a slow system.
local ffi = require("ffi")
ffi.cdef([[
  struct bench_time { long seconds; long microseconds; };
  int gettimeofday(struct bench_time *, void *);
  int getpid(void);
  int kill(int, int);
]])
local SIGINT, NEVER_MS = 2, 1e7
local clock = ffi.new("struct bench_time")
local templates, latencies, started = {}, {}, 0
local duration, status_expected, marker, random_ids, began, sent_at, is_over, worker

local function now()
  ffi.C.gettimeofday(clock, nil)
  return tonumber(clock.seconds) + tonumber(clock.microseconds) / 1e6
end

local function random_hex()
  return string.format("%010x", math.random(0, 2 ^ 40 - 1))
end

function setup(thread)
  worker = thread
end

function init(args)
  for line in io.lines(args[1]) do
    local before, after = line:match("^(.-)@ID@(.*)$")
    templates[#templates + 1] = { before, after }
  end
  duration, status_expected, marker, random_ids = tonumber(args[2]), tonumber(args[3]), args[4], args[5] == "random"
  math.randomseed(now())
  wrk.method, wrk.headers["Content-Type"] = "POST", "application/json"
  answered, wrong, first_wrong = 0, 0, ""
end

function delay()
  began = began or now()
  if is_over then
    return NEVER_MS
  end
  started = started + 1
  return 0
end

function request()
  local template = templates[math.random(#templates)]
  -- As the Python client makes them, ids begin with the time.
  local prefix = string.format("%012x", random_ids and math.random(0, 2 ^ 48 - 1) or now() * 1000)
  local text = wrk.format(nil, nil, nil, template[1] .. prefix .. random_hex() .. random_hex() .. template[2])
  sent_at = now()
  return text
end

function response(status, _, body)
  local at = now()
  answered = answered + 1
  latencies[answered] = at - sent_at -- Right only with one caller.
  if status ~= status_expected or not body:find(marker, 1, true) then
    wrong = wrong + 1
    first_wrong = wrong == 1 and status .. " " .. body:sub(1, 400) or first_wrong
  end
  is_over = at - began >= duration -- Decided only here, so that the last reply always knows that it is the last.
  if is_over and answered == started then
    elapsed, timings = at - began, table.concat(latencies, " ")
    wrk.thread:stop()
    ffi.C.kill(ffi.C.getpid(), SIGINT) -- Wakes the main thread, which sleeps until wrk's own time limit.
  end
end

function done(summary)
  local errors = summary.errors
  print("broken=" .. errors.connect + errors.read + errors.write)
  for _, name in ipairs({ "answered", "wrong", "elapsed", "timings", "first_wrong" }) do
    print(name .. "=" .. tostring(worker:get(name) or ""):gsub("%s", " "))
  end
end
