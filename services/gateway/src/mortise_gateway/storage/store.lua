-- The store of responses in Redis. Each entry is a hash. Each owner has an index of its entries by last use, whose
-- members are "NAME SIZE", and one more sorted set has the bytes that each owner holds.
local operation, prefix, owner, seconds = ARGV[1], KEYS[1], ARGV[2], tonumber(ARGV[3])
local totals = prefix .. 'totals'
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local function index_of(whose) return prefix .. whose end
local function entry_of(whose, name) return prefix .. whose .. ':' .. name end

-- A key of the wrong type would fail every call from now on.
local function is_sorted_set(key)
  if redis.call('TYPE', key).ok == 'zset' then return true end
  redis.call('DEL', key)
  return false
end

local function field(name, part)
  local value = redis.pcall('HGET', entry_of(owner, name), part)
  return type(value) == 'string' and value
end

local function drop(whose, member)
  local name, size = string.match(member, '^(%S+) (%d+)$')
  if redis.call('ZREM', index_of(whose), member) == 1 and name then
    redis.call('ZINCRBY', totals, -size, whose)
  end
  return name and redis.call('DEL', entry_of(whose, name))
end

local function use(name, size)
  if redis.call('ZADD', index_of(owner), now, name .. ' ' .. size) == 1 then
    redis.call('ZINCRBY', totals, size, owner)
  end
  for _, key in ipairs({entry_of(owner, name), index_of(owner), totals}) do
    redis.call('EXPIRE', key, seconds)
  end
end

local function evict_beyond(bound)
  while true do
    local held, sum = redis.call('ZRANGE', totals, 0, -1, 'WITHSCORES'), 0
    for i = 2, #held, 2 do sum = sum + held[i] end
    if sum <= bound then return end
    local largest = held[#held - 1]
    if is_sorted_set(index_of(largest)) then
      drop(largest, redis.call('ZRANGE', index_of(largest), 0, 0)[1])
    else
      redis.call('ZREM', totals, largest)
    end
  end
end

is_sorted_set(totals)
if not is_sorted_set(index_of(owner)) then redis.call('ZREM', totals, owner) end

if operation == 'get' then
  local found = {}
  for i = 5, #ARGV do
    local size = field(ARGV[i], 'size')
    if tonumber(size or '') then use(ARGV[i], size) end
    found[i - 4] = field(ARGV[i], ARGV[4])
  end
  return found
elseif operation == 'delete' then
  return drop(owner, ARGV[4] .. ' ' .. (tonumber(field(ARGV[4], 'size') or '') or 0))
end

-- Grammars and rate counts keep three quarters of Redis's memory, whatever size was asked for.
local bound, name, size = tonumber(ARGV[4]), ARGV[5], ARGV[6]
local memory = redis.pcall('INFO', 'memory')
local most = tonumber(type(memory) == 'string' and string.match(memory, '\nmaxmemory:(%d+)') or 0)
if most > 0 then bound = math.min(bound, most / 4) end
if tonumber(size) > bound / 4 then return 0 end
for _, member in ipairs(redis.call('ZRANGEBYSCORE', index_of(owner), 0, now - seconds, 'LIMIT', 0, 256)) do
  drop(owner, member)
end
redis.call('HSET', entry_of(owner, name), 'size', size, unpack(ARGV, 7))
use(name, size)
evict_beyond(bound)
return redis.call('EXISTS', entry_of(owner, name))
