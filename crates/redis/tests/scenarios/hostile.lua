-- One script a line. Each must end in an error, and leave the interpreter fit for the next.
while true do end
while true do pcall(function() while true do end end) end
while true do xpcall(function() while true do end end, function() while true do end end) end
while true do coroutine.resume(coroutine.create(function() while true do end end)) end
local function f() coroutine.resume(coroutine.create(f)) coroutine.resume(coroutine.create(f)) end f()
local function f() return f() end f()
local function f() return 1 + f() end f()
local function f() string.gsub('a', 'a', f) end f()
local s = 'x' while true do s = s .. s end
local t = {} while true do pcall(function() t[#t + 1] = string.rep('x', 1e6) .. #t end) end
return string.rep('x', 2e9)
pcall(coroutine.wrap(function() return string.rep('x', 2e9) end))
pcall(string.gsub, 'a', 'a', function() return string.rep('x', 2e9) end)
while true do string.rep('', 2e9) end
local s = string.rep('\0', 4e6) while true do local _ = s < s end
local s = string.rep('x', 1e6) return (s:gsub('.', s))
local t = {} t[1] = t return t
local t = {} t.map = {t} return t
local t = {} for i = 1, 100 do t = {t, t} end return t
local t = {} t[1] = t return cjson.encode(t)
local t = {} for i = 1, 100 do t = {t, t} end return cjson.encode(t)
return cjson.decode(string.rep('[', 1e6))
return string.find(string.rep('a', 100), string.rep('a*', 50) .. 'b')
return string.find(string.rep('a', 3e5), string.rep('a?', 3e5) .. 'b')
return string.find(string.rep('a', 1e6), '.-.-.-b')
return string.match(string.rep('(', 1e6), '%b()')
for _ in string.gmatch(string.rep('a', 1e5), '[' .. string.rep('b', 1e5) .. 'a]*c') do end
table.insert({}, -2e9, 1)
return unpack({}, 0, 2147483647)
local s, t = string.rep('x', 4e6), {} for i = 1, 1e5 do t[i] = s end table.sort(t)
local t = {} for i = 1, 7995 do t[i] = 'k' .. i end while true do redis.pcall('exists', unpack(t)) end
local s, t = string.rep('x', 1e6), {} for i = 1, 7000 do t[i] = s end redis.call('mset', unpack(t))
while true do redis.call('incr', 'n') end
