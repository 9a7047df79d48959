-- Builds the world that scripts see, and returns the functions that compile and run them.
--
-- Scripts share one interpreter, so all they can reach is read-only. And the instruction hook cannot
-- see into a C function, so each one that could run long is bounded here or written in Lua.

local host, libraries = ...
local check, recover, locate, next_match = host.check, host.recover, host.locate, host.next_match
local error, pcall, xpcall, rawget, rawset = error, pcall, xpcall, rawget, rawset
local select, tonumber, tostring, type, unpack = select, tonumber, tostring, type, unpack
local floor = math.floor

-- Read-only tables are empty stand-ins for the real ones.

local READ_ONLY = "Attempt to modify a readonly table"
local sealed = {}

local function seal(contents)
  local proxy = setmetatable({}, {
    __index = contents,
    __newindex = function() error(READ_ONLY, 2) end,
    __metatable = false,
  })
  sealed[proxy] = true
  return proxy
end

local function writable(t, name)
  if type(t) ~= "table" then
    error("bad argument #1 to '" .. name .. "' (table expected, got " .. type(t) .. ")", 3)
  elseif sealed[t] then
    error(READ_ONLY, 0)
  end
end

local function integer(n, place, name)
  local number = tonumber(n)
  if not (number and number > -2 ^ 31 and number < 2 ^ 31) then
    local reason = number and "out of range" or "number expected, got " .. type(n)
    error("bad argument #" .. place .. " to '" .. name .. "' (" .. reason .. ")", 3)
  end
  return number < 0 and -floor(-number) or floor(number)
end

-- Catching errors. `recover` raises again if the run has hit a limit.

local function caught(ok, ...)
  if ok then return true, ... end
  local problem = recover((...))
  if type(problem) == "table" and type(rawget(problem, "err")) == "string" then
    return false, rawget(problem, "err")
  end
  return false, problem
end

-- Lua would call the handler with the hook off. Here it runs after the stack has unwound.
local function handled(handler, ok, ...)
  if ok then return true, ... end
  local _, result = caught(pcall(handler, recover((...))))
  return false, result
end

-- Each coroutine counts its instructions afresh, so a swarm of brief ones would never meet the hook.
local create, resume = coroutine.create, coroutine.resume
function coroutine.create(f) check() return create(f) end
function coroutine.resume(...) return caught(resume(...)) end

-- Lua's own would put a place before the error, and so disguise a lack of memory.
local function raised(ok, ...)
  if ok then return ... end
  error(recover((...)), 0)
end

function coroutine.wrap(f)
  local thread = coroutine.create(f)
  return function(...) return raised(resume(thread, ...)) end
end

-- Strings.

local gsub, rep, sub = string.gsub, string.rep, string.sub
string.dump, string.gfind = nil, nil
getmetatable("").__metatable = false

function string.rep(s, n)
  if s == "" then return s end
  return rep(s, integer(n, 2, "rep"))
end

-- An error that passed through Rust would come out as text, whatever it was.
function string.gsub(s, pattern, with, most)
  local replace = type(with) == "table" and function(key) return with[key] end or with
  if type(replace) ~= "function" then return gsub(s, pattern, with, most) end
  local ok, result = true, nil
  local text, count = gsub(s, pattern, function(...)
    if ok then ok, result = pcall(replace, ...) end
    return ok and result
  end, most)
  return raised(ok, ok and text or result), count
end

function string.gmatch(s, pattern)
  local from = 0
  local function found(next_from, ...)
    from = next_from or from
    return ...
  end
  return function() return found(next_match(s, pattern, from)) end
end

-- These read thousands of strings as numbers in one call. Reading them here first shows whether there is time.

local char, format, max, min = string.char, string.format, math.max, math.min

local function try_numbers(...)
  if select("#", ...) <= 8 then return end
  for _, argument in pairs({...}) do
    if type(argument) == "string" then tonumber(argument) check() end
  end
end

function string.char(...) try_numbers(...) return char(...) end
function string.format(...) try_numbers(...) return format(...) end
function math.max(...) try_numbers(...) return max(...) end
function math.min(...) try_numbers(...) return min(...) end

-- Tables. A table with a few dozen keys can have a length of a billion.

local concat, maxn, sort = table.concat, table.maxn, table.sort
table.foreach, table.foreachi, table.setn = nil, nil, nil

-- As a metamethod, a C function can be called hundreds of times by one instruction.
function table.concat(...) check() return concat(...) end
function table.maxn(t) check() return maxn(t) end

function table.insert(t, ...)
  writable(t, "insert")
  local count, last = select("#", ...), #t + 1
  if count == 1 then
    rawset(t, last, ...)
  elseif count == 2 then
    local at, value = ...
    at = integer(at, 2, "insert")
    for i = last, at + 1, -1 do rawset(t, i, rawget(t, i - 1)) end
    rawset(t, at, value)
  else
    error("wrong number of arguments to 'insert'", 2)
  end
end

function table.remove(t, at)
  writable(t, "remove")
  local last = #t
  at = at == nil and last or integer(at, 2, "remove")
  if at < 1 or at > last then return end
  local value = rawget(t, at)
  for i = at, last - 1 do rawset(t, i, rawget(t, i + 1)) end
  rawset(t, last, nil)
  return value
end

function table.sort(t, before)
  writable(t, "sort")
  sort(t, before and function(a, b) return (before(a, b)) end or function(a, b) return a < b end)
end

-- C's generator is one for the whole process. This one (Park and Miller's) is seeded for each run.

local MODULUS = 2 ^ 31 - 1
local state

function math.randomseed(seed)
  local number = tonumber(seed)
  state = integer(number and math.fmod(number, MODULUS - 1) or seed, 1, "randomseed") % (MODULUS - 1) + 1
  -- The first draws from a small seed are small.
  for _ = 1, 3 do state = state * 48271 % MODULUS end
end

function math.random(low, high)
  state = state * 48271 % MODULUS
  local fraction = (state - 1) / (MODULUS - 1)
  if low == nil then return fraction end
  if high == nil then low, high = 1, low end
  low, high = integer(low, 1, "random"), integer(high, 2, "random")
  if low > high then error("bad argument to 'random' (interval is empty)", 2) end
  return low + floor(fraction * (high - low + 1))
end

-- Globals.

local globals = {
  _VERSION = _VERSION, assert = assert, error = error, getmetatable = getmetatable, ipairs = ipairs,
  next = next, pairs = pairs, rawequal = rawequal, rawget = rawget, select = select,
  setmetatable = setmetatable, tonumber = tonumber, tostring = tostring, type = type,
  coroutine = seal(coroutine), math = seal(math), string = seal(string), table = seal(table),
}
for name, library in pairs(libraries) do globals[name] = seal(library) end

function globals.pcall(...) return caught(pcall(...)) end
function globals.xpcall(f, handler) return handled(handler, pcall(f)) end

function globals.rawset(t, key, value)
  writable(t, "rawset")
  return rawset(t, key, value)
end

-- C's count of the results can overflow.
function globals.unpack(t, first, last)
  if first == nil and last == nil then return unpack(t) end
  first, last = integer(first or 1, 2, "unpack"), integer(last or #t, 3, "unpack")
  if last - first >= 8000 then error("too many results to unpack", 2) end
  return unpack(t, first, last)
end

globals._G = seal(globals)
setmetatable(globals, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
})

-- Compiling and running.

local chunks = {}

-- Returns what is wrong with the source, if anything. Some sources take quadratic time to compile, so
-- the compiler is fed a piece at a time, and the clock is checked in between.
local function compile(name, source)
  if sub(source, 1, 1) == "\27" then return "user_script: bytecode is not accepted" end
  local at = 0
  local chunk, problem = load(function()
    check()
    at = at + 1024
    return sub(source, at - 1023, at)
  end, "@user_script")
  if not chunk then return tostring(recover(problem)) end
  chunks[name] = setfenv(chunk, globals._G)
end

-- Returns true and the result, or false and the text of an error reply.
local function run(name, keys, args, seed)
  globals.KEYS, globals.ARGV, state = keys, args, seed % (MODULUS - 1) + 1
  local ok, result = xpcall(chunks[name], locate)
  globals.KEYS, globals.ARGV = nil, nil
  if ok then return true, result end
  result = recover(result)
  if type(result) ~= "table" then return false, "ERR " .. tostring(result) end
  result = rawget(result, "err")
  return false, type(result) == "string" and result or "ERR unknown error"
end

return compile, run
