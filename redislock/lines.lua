-- keylock's lines, in one hash. docs/redis.md specifies the data, which other releases read.
-- ARGV[1] is a request and the result a reply, both JSON; script.go lists their fields.

local FORMAT = 1
local hash, ask, reply = KEYS[1], cjson.decode(ARGV[1]), {}
local budget = 200 -- steps of the work that others left, so that no call takes long

local function refuse(why) return redis.error_reply('KEYLOCK ' .. why) end

---- Nodes. Each is read once, and written only at the end: so a call that fails changes nothing.

local nodes, changed = {}, {}

local function parse(text) -- a JSON object, or else plain text
  return text and string.byte(text) == 123 and cjson.decode(text) or text
end

local function get(field)
  if nodes[field] == nil then nodes[field] = parse(redis.call('HGET', hash, field)) end
  return nodes[field]
end

local function edit(field)
  changed[field] = true
  return nodes[field] or get(field)
end

local function put(field, node) -- false deletes it
  nodes[field], changed[field] = node, true
  return node
end

local function send(command, args)
  for i = 1, #args, 1000 do
    redis.call(command, hash, unpack(args, i, math.min(i + 999, #args)))
  end
end

local function save()
  local sets, deletes = {}, {}
  for field in pairs(changed) do
    local node = nodes[field]
    if node then
      sets[#sets + 1] = field
      sets[#sets + 1] = type(node) == 'table' and cjson.encode(node) or node
    else
      deletes[#deletes + 1] = field
    end
  end
  send('HSET', sets)
  send('HDEL', deletes)
end

---- Lists. One has first and last. Its nodes name their neighbours under a pair of links.

local function append(list, prev, next, field, node)
  if list.last then edit(list.last)[next] = field else list.first = field end
  node[prev], list.last = list.last, field
end

local function unlink(list, prev, next, node)
  local before, after = node[prev], node[next]
  if before then edit(before)[next] = after else list.first = after end
  if after then edit(after)[prev] = before else list.last = before end
  node[prev], node[next] = nil, nil
end

---- The state of the whole, and the guards.

local leaseField = ask.lease and 'L:' .. ask.lease
local found = redis.call('HMGET', hash, 'format', 'state', 'evict', leaseField or '')
if found[1] and tonumber(found[1]) ~= FORMAT then
  return refuse('its format is version ' .. string.sub(found[1], 1, 20) .. ', and this release reads ' .. FORMAT)
elseif not (found[1] and found[2]) and redis.call('HLEN', hash) > (found[3] and 1 or 0) then
  return refuse('it is a hash, but not one of keylock')
end
-- At maxmemory a script may go on only if its first write frees memory. A replica stops here.
redis.call('HDEL', hash, found[3] and 'evict' or '')

local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local stamp = string.format('%d', now) -- as text, which is much quicker to encode

local replid
if not ask.unguarded then
  local info = redis.pcall('INFO', 'replication')
  if type(info) ~= 'string' then
    return refuse('the script must run INFO to notice a restart, so allow it with +info: ' .. tostring(info and info.err))
  elseif not string.find(info, 'role:master', 1, true) then
    return redis.error_reply('READONLY this server is a replica')
  end
  local at = string.find(info, 'master_replid:', 1, true)
  replid = string.sub(info, at + 14, at + 53)
end

local state = found[2] and cjson.decode(found[2]) or { ttl = 0, busy = {}, todo = {}, leases = {} }
nodes.state = state
if leaseField then nodes[leaseField] = found[4] and cjson.decode(found[4]) end

-- Holds may have been forgotten. Each ends within a TTL, since no renewal from the last era counts.
local function beginEra(why)
  edit('state').era, state.replid = string.format('%d', micros), replid or state.replid
  state.closed, state.why = not ask.unguarded and now or nil, why
end

if not found[2] then
  put('format', FORMAT)
  put('heads', { n = 0, token = '0' })
  beginEra('Redis is new or has been emptied')
elseif replid and replid ~= state.replid then
  beginEra('Redis has restarted, failed over or moved the data')
elseif state.closed and now >= state.closed + state.ttl then
  edit('state').closed = nil
end
if ask.ttl > state.ttl then edit('state').ttl = ask.ttl end

local lease = leaseField and nodes[leaseField]
if lease and ask.era == state.era and (lease.batch < ask.known or lease.logged < ask.heard) then
  beginEra('Redis has gone back to older data')
end
local opens = state.closed and state.closed + state.ttl or 0

local heads = get('heads') -- the first place of each line, oldest first

local function nextToken() -- a string, since cjson keeps only 14 digits
  edit('heads').token = string.format('%d', math.max(tonumber(heads.token) + 1, micros, opens * 1000))
  return heads.token
end

---- News. A process hears of a grant or an eviction from its lease's log, until it says that it has.

local channels = {}

local function split(field) -- a place's lease, seq and claim
  return string.match(field, '^P:(%w+):(%d+):(%d+)')
end

local function log(field, gone)
  local id, seq, claim = split(field)
  local owner = edit('L:' .. id)
  if not owner.dead then
    owner.logged = owner.logged + 1
    put('N:' .. id .. ':' .. owner.logged, { seq = seq, gone = gone, token = get(field).token, claims = { tonumber(claim) } })
    if owner ~= lease then channels[owner.channel] = true end
  end
end

local function sweep(id, owner, upTo)
  for _ = 1, math.min(upTo - owner.swept, 400) do
    owner.swept = owner.swept + 1
    put('N:' .. id .. ':' .. owner.swept, false)
  end
end

---- Lines. One lists its places, holders first, and keeps their totals.

local PLAIN = { mode = 'weighted', weight = 1, permits = 1 }

local function termsOf(place) return place.mode and place or PLAIN end

local function limitOf(line, permits)
  for limit in pairs(line.limits) do permits = math.min(permits, tonumber(limit)) end
  return permits
end

local function fits(line, place)
  if line.holders == 0 then return true end
  local t = termsOf(place)
  return t.mode == line.mode and (t.mode == 'shared' or t.mode == 'weighted' and t.weight <= limitOf(line, t.permits) - line.taken)
end

local function count(line, place, n)
  local t = termsOf(place)
  local limit = string.format('%d', t.permits)
  local holders = (line.limits[limit] or 0) + n
  line.holders, line.taken, line.mode = line.holders + n, line.taken + n * t.weight, t.mode
  line.limits[limit] = holders > 0 and holders or nil
end

local function newLine() return { n = 0, holders = 0, taken = 0, limits = {} } end

-- Most keys never have a second place. Until one does, its field only names the holder.
local function lineAt(field)
  local only = get(field)
  if type(only) ~= 'string' then return only end
  local line = newLine()
  line.first, line.last, line.n = only, only, 1
  count(line, get(only), 1)
  return line
end

-- Lines with waiters are listed by the power of two of their number, for Snapshot.
local function rank(field, line)
  local waiters, size = line.n - line.holders, nil
  if waiters > 0 then size = tostring(select(2, math.frexp(waiters))) end
  if size == line.size then return end
  local busy = edit('state').busy
  if line.size then
    unlink(busy[line.size], 'bp', 'bn', line)
    if not busy[line.size].first then busy[line.size] = nil end
  end
  if size then
    busy[size] = busy[size] or {}
    append(busy[size], 'bp', 'bn', field, line)
  end
  line.size = size
end

local function setTodo(field, line, todo)
  if todo and not line.todo then append(edit('state').todo, 'tp', 'tn', field, line) end
  if line.todo and not todo then unlink(edit('state').todo, 'tp', 'tn', line) end
  line.todo = todo or nil
end

-- Grants the waiters that fit. What it cannot do now is left on the list of things to do.
local function advance(field)
  local line, unfinished = edit(field), false
  while line.waiter do
    local place = get(line.waiter)
    if not fits(line, place) then break end
    unfinished = now < opens or budget <= 0
    if unfinished then break end
    log(line.waiter)
    edit(line.waiter).waits, place.since, line.waiter, budget = nil, stamp, place.next, budget - 1
    count(line, place, 1)
  end
  setTodo(field, line, unfinished)
  rank(field, line)
end

---- Records. One is a place for each of its keys. The first also has the label, and is in its lease's list.

local shortened = {} -- lines, to advance once all that goes in this call has gone

local function leaveLine(field)
  local place = get(field)
  if not place.prev then
    unlink(edit('heads'), 'ap', 'an', place)
    if place.next then append(heads, 'ap', 'an', place.next, edit(place.next)) else heads.n = heads.n - 1 end
  end
  put(field, false)
  local line = get(place.line)
  if line == field then return put(place.line, false) end
  if not place.waits then count(line, place, -1) elseif line.waiter == field then line.waiter = place.next end
  unlink(line, 'prev', 'next', place)
  edit(place.line).n = line.n - 1
  if line.n == 0 then
    setTodo(place.line, line, false)
    rank(place.line, line)
    put(place.line, false)
  elseif line.waiter or line.size then
    shortened[#shortened + 1] = place.line
  end
end

local function claimsOf(first) return first.claims or 1 end

local function sibling(field, claim) -- of a record's first place
  return claim == 0 and field or string.sub(field, 1, -2) .. claim
end

local function remove(field) -- returns how many places it had
  local first = get(field)
  if not first then return 0 end
  local id = split(field)
  unlink(edit('L:' .. id), 'rp', 'rn', first)
  for claim = 0, claimsOf(first) - 1 do leaveLine(sibling(field, claim)) end
  return claimsOf(first)
end

local function standing(field)
  local first, _, seq = get(field), split(field)
  if not first then return nil end
  local news = { seq = seq, token = first.token }
  for claim = 0, claimsOf(first) - 1 do
    if not get(sibling(field, claim)).waits then
      news.claims = news.claims or {}
      news.claims[#news.claims + 1] = claim
    end
  end
  return news
end

local function admits(line, place) return now >= opens and (not line or not line.waiter and fits(line, place)) end

local function joinLine(field, place)
  local line = lineAt(place.line)
  place.waits = not admits(line, place) or nil
  if not line then
    append(edit('heads'), 'ap', 'an', field, place)
    heads.n = heads.n + 1
    if not place.waits then return put(place.line, field) end
  end
  line = put(place.line, line or newLine())
  append(line, 'prev', 'next', field, place)
  line.n = line.n + 1
  if not place.waits then return count(line, place, 1) end
  line.waiter = line.waiter or field
  advance(place.line)
end

local function join(places) -- returns only the token if it holds every key, and else its news
  local first = places[1]
  local seq, try, field = first.seq, first.try, 'P:' .. ask.lease .. ':' .. first.seq .. ':0'
  if tonumber(seq) <= lease.seq then -- it has come before
    return standing(field) or { seq = seq, busy = try, gone = not try, claims = { 0 } }
  end
  lease.seq, first.seq, first.try = tonumber(seq), nil, nil -- the rest is stored as it came
  for i = 1, try and #places or 0 do
    if not admits(lineAt(places[i].line), places[i]) then return { seq = seq, busy = true, claims = { i - 1 } } end
  end
  append(lease, 'rp', 'rn', field, first)
  local token, waits = nextToken(), false
  for i = 1, #places do
    local own, place = sibling(field, i - 1), places[i]
    place.token, place.since = token, stamp
    joinLine(own, put(own, place))
    waits = waits or place.waits
  end
  return waits and standing(field) or token
end

---- Leases. Those of one TTL are listed in the order of their ends.

local function enlist(ends)
  local list = edit('state').leases[lease.ttl] or { due = ends }
  state.leases[lease.ttl], edit(leaseField).ends = list, ends
  append(list, 'prev', 'next', leaseField, lease)
end

local function reap(list, field)
  local dead, id = edit(field), string.sub(field, 3)
  dead.dead = true -- for good, even if the clock steps back
  while dead.first and budget > 0 do budget = budget - remove(dead.first) end
  budget = budget - 1 - math.min(dead.logged - dead.swept, 400) / 4
  sweep(id, dead, dead.logged)
  if dead.first or dead.swept < dead.logged then return end
  unlink(edit('state').leases[list], 'prev', 'next', dead)
  if not state.leases[list].first then state.leases[list] = nil end
  put(field, false)
end

local function reapAll()
  local wake
  for ttl, list in pairs(state.leases) do
    while list.first and now >= list.due and budget > 0 do
      local first = get(list.first)
      if first.dead or now >= first.ends then reap(ttl, list.first) else edit('state').leases[ttl].due = first.ends end
    end
    if list.first then wake = math.min(wake or list.due, list.due) end
  end
  return wake
end

---- What every call does: it takes away what has ended, and grants what then fits.

local evicted = found[3] and 'P:' .. found[3] .. ':0'
if evicted and get(evicted) then
  log(evicted, true)
  remove(evicted)
end
for _, field in ipairs(ask.leaves or {}) do remove(field) end
if ask.op == 'revoke' and lease then
  reap(lease.ttl, leaseField)
  reply.more = nodes[leaseField] and true
end
local wake = reapAll()
budget = math.max(budget, 50)
for _, field in ipairs(shortened) do
  if nodes[field] then advance(field) end
end
while state.todo.first and now >= opens and budget > 0 do
  advance(state.todo.first)
  budget = budget - 1
end

local lives = lease and not lease.dead and now < lease.ends
local inStep = lives and ask.era == state.era

---- What was asked.

local ops = {}

function ops.open()
  if lease then return ops.renew() end
  lease = put(leaseField, { name = ask.name, channel = ask.channel, ttl = string.format('%d', ask.ttl), batch = 0, seq = 0, logged = 0, swept = 0 })
  enlist(now + ask.ttl + 1) -- now was rounded down
  lives = true
end

function ops.renew()
  if not lives then return end
  unlink(state.leases[lease.ttl], 'prev', 'next', lease)
  enlist(math.max(lease.ends, now + ask.ttl + 1))
end

function ops.write()
  if not inStep or ask.batch < lease.batch then return end -- a late batch must not bring a record back
  local answers, news = {}, {}
  if ask.joins or ask.leaves or lease.swept < ask.heard then edit(leaseField).batch = ask.batch end
  sweep(ask.lease, lease, ask.heard)
  for i, places in ipairs(ask.joins or {}) do answers[i] = join(places) end
  reply.heard = math.min(lease.logged, ask.heard + 200)
  for n = ask.heard + 1, reply.heard do news[#news + 1] = get('N:' .. ask.lease .. ':' .. n) or nil end
  reply.answers, reply.news = answers[1] and answers, news[1] and news
end

-- Pages through a lease's records. A cursor that has gone starts it again.
function ops.records()
  local field, news = lives and (ask.from and get(ask.from) and ask.from or lease.first), {}
  while field and budget > 0 do
    news[#news + 1], budget = standing(field), budget - claimsOf(get(field))
    field = get(field).rn
  end
  reply.news, reply.next = news[1] and news, field or nil
end

-- Pages through the keys, by waiters or by age.
function ops.keys()
  local function busiestBelow(size)
    for smaller = size - 1, 1, -1 do
      local list = state.busy[tostring(smaller)]
      if list then return list.first end
    end
  end
  local field, keys = ask.from or ask.busy and busiestBelow(64) or not ask.busy and heads.first, {}
  local node = field and get(field) -- a line, or its head
  while node and #keys < ask.limit and budget > 0 do
    local key = string.sub(ask.busy and field or node.line, 3)
    keys[#keys + 1], budget = key, budget - 1 - #key / 1024
    if ask.busy then field = node.bn or node.size and busiestBelow(tonumber(node.size)) else field = node.an end
    node = field and get(field)
  end
  reply.keys, reply.next = keys[1] and keys, node and field or nil
end

local function describe(field, n)
  local places = {}
  while field and #places < n do
    local p, id, seq = get(field), split(field)
    local t, label = termsOf(p), get('P:' .. id .. ':' .. seq .. ':0').label
    places[#places + 1] = { record = id .. ':' .. seq, token = p.token, mode = t.mode, weight = t.weight, age = now - p.since, label = label, name = get('L:' .. id).name }
    field, budget = p.next, budget - 1 - #(label or '') / 1024
  end
  return places[1] and places
end

-- Describes the first few of ask.keys.
function ops.lines()
  reply.lines = {}
  for i, key in ipairs(ask.keys) do
    local line = lineAt('K:' .. key) or newLine()
    reply.lines[i] = {
      holding = line.holders, waiting = line.n - line.holders, taken = line.taken, permits = line.holders > 0 and limitOf(line, math.huge) or 0,
      holders = describe(line.first, math.min(line.holders, ask.limit)), waiters = describe(line.waiter, ask.limit),
    }
    budget = budget - 1
    if budget <= 0 then break end
  end
end

if ops[ask.op] then
  budget = math.max(budget, 50)
  ops[ask.op]()
end
save()
for channel in pairs(channels) do redis.pcall('PUBLISH', channel, '') end -- only a hint, so it may be denied

reply.era, reply.inUse, reply.lives = state.era, heads.n, lives or nil
if lives then reply.batch, reply.logged = lease.batch, lease.logged end
if now < opens then
  reply.closed, reply.why, wake = opens - now, state.why, math.min(wake or opens, opens)
elseif state.todo.first then
  wake = now
end
reply.more = reply.more or wake and wake <= now or nil
reply.wake = wake and math.max(1, wake - now)
return cjson.encode(reply)
