-- One script a line. Each must end in the error that its comment quotes, and leave the interpreter fit for the next.
while true do end -- 1 second
while true do pcall(function() while true do end end) end -- 1 second
while true do xpcall(function() while true do end end, function() while true do end end) end -- 1 second
while true do coroutine.resume(coroutine.create(function() while true do end end)) end -- 1 second
local function f() coroutine.resume(coroutine.create(f)) coroutine.resume(coroutine.create(f)) end f() -- 1 second
local function f() return f() end f() -- 1 second
local function f() return 1 + f() end f() -- stack overflow
local function f() string.gsub('a', 'a', f) end f() -- stack overflow
local s = 'x' while true do s = s .. s end -- 32 MiB of memory
local t = {} while true do pcall(function() t[#t + 1] = string.rep('x', 1e6) .. #t end) end -- 32 MiB of memory
return string.rep('x', 2e9) -- 32 MiB of memory
pcall(coroutine.wrap(function() return string.rep('x', 2e9) end)) -- 32 MiB of memory
pcall(string.gsub, 'a', 'a', function() return string.rep('x', 2e9) end) -- 32 MiB of memory
while true do string.rep('', 2e9) end -- 1 second
local s = string.rep('\0', 4e6) while true do local _ = s < s end -- 1 second
local s = string.rep('x', 1e6) return (s:gsub('.', s)) -- 32 MiB of memory
local t = {} t[1] = t return t -- lua stack limit
local t = {} t.map = {t} return t -- lua stack limit
local t = {} for i = 1, 100 do t = {t, t} end return t -- 16 MiB
local t = {} t[1] = t return cjson.encode(t) -- excessive nesting
local t = {} for i = 1, 100 do t = {t, t} end return cjson.encode(t) -- 32 MiB of memory
return cjson.decode(string.rep('[', 1e6)) -- too many nested
return string.find(string.rep('a', 100), string.rep('a*', 50) .. 'b') -- 1 second
return string.find(string.rep('a', 3e5), string.rep('a?', 3e5) .. 'b') -- pattern too complex
return string.find(string.rep('a', 1e6), '.-.-.-b') -- 1 second
return string.match(string.rep('(', 1e6), '%b()') -- 1 second
for _ in string.gmatch(string.rep('a', 1e5), '[' .. string.rep('b', 1e5) .. 'a]*c') do end -- 1 second
table.insert({}, -2e9, 1) -- 1 second
return unpack({}, 0, 2147483647) -- too many results
local s, t = string.rep('x', 4e6), {} for i = 1, 1e5 do t[i] = s end table.sort(t) -- 1 second
local t = {} for i = 1, 7995 do t[i] = 'k' .. i end while true do redis.pcall('exists', unpack(t)) end -- out of Lua stack
local t = {} for i = 1, 7000 do t[i] = 'k' .. i end while true do redis.pcall('exists', unpack(t)) end -- 1 second
local s, t = string.rep('x', 1e6), {} for i = 1, 7000 do t[i] = s end redis.call('mset', unpack(t)) -- 10,000 operations
while true do redis.call('incr', 'n') end -- 10,000 operations
local t = {} for i = 1, 100 do t[i] = t end return cmsgpack.pack(t) -- 32 MiB of memory
local s, t = string.rep('x', 1e6), {} for i = 1, 7000 do t[i] = s end return cmsgpack.pack(t) -- 32 MiB of memory
local t = {} for i = 1, 7990 do t[i] = {} end t[1][t[1]] = t[1] return cmsgpack.pack(unpack(t)) -- out of Lua stack
return cmsgpack.unpack(string.rep('\145', 1e6)) -- too many nested
return cmsgpack.unpack(string.rep('\144', 1e6)) -- too many return values
return cmsgpack.unpack(string.rep('\144', 6999) .. string.rep('\129\144', 1e4)) -- out of Lua stack
return cmsgpack.unpack('\221\255\255\255\255' .. string.rep('\144', 4e6)) -- 32 MiB of memory
local s, t = string.rep('x', 1e6), {} for i = 1, 7000 do t[i] = s end return struct.pack(string.rep('s', 7000), unpack(t)) -- 32 MiB of memory
return struct.unpack(string.rep('c1', 1e6), string.rep('x', 1e6)) -- too many results
local s, t = string.rep('0', 4e6), {} for i = 1, 7000 do t[i] = s end return struct.pack(string.rep('b', 7000), unpack(t)) -- 1 second
local s, t = string.rep('0', 4e6), {} for i = 1, 7000 do t[i] = s end return bit.bor(unpack(t)) -- 1 second
local s, t = string.rep('0', 4e6), {} for i = 1, 7000 do t[i] = s end return math.max(unpack(t)) + math.min(unpack(t)) -- 1 second
local s, t = string.rep('0', 4e6), {} for i = 1, 7000 do t[i] = s end return string.format(string.rep('%d', 7000), unpack(t)) -- 1 second
redis.call('dbsize') local p = string.rep('x', 4080) for i = 1, 2e4 do redis.call('exists', i .. p) end -- 32 MiB
