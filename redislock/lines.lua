-- keylock's lines, in one hash. docs/redis.md specifies the data, which other releases read.
-- ARGV[1] is a request and the result a reply, both JSON; script.go lists their fields.

local FORMAT = 1
local hash, ask, reply = KEYS[1], cjson.decode(ARGV[1]), {}
local budget = 200 -- steps of the work that others left, so that no call takes long

local function refuse(why) return redis.error_reply('KEYLOCK ' .. why) end

---- Nodes. Each field is JSON, read once, and written only at the end: so a call that fails changes nothing.

local nodes, changed = {}, {}

local function get(field)
  if nodes[field] == nil then
    local text = redis.call('HGET', hash, field)
    nodes[field] = text and cjson.decode(text)
  end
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
    if nodes[field] then
      sets[#sets + 1] = field
      sets[#sets + 1] = cjson.encode(nodes[field])
    else
      deletes[#deletes + 1] = field
    end
  end
  send('HSET', sets)
  send('HDEL', deletes)
end

---- Lists. One has first, last and n. Its nodes name their neighbours under a pair of links.

local function append(list, prev, next, field, node)
  if list.last then edit(list.last)[next] = field else list.first = field end
  node[prev], list.last, list.n = list.last, field, (list.n or 0) + 1
end

local function unlink(list, prev, next, node)
  if node[prev] then edit(node[prev])[next] = node[next] else list.first = node[next] end
  if node[next] then edit(node[next])[prev] = node[prev] else list.last = node[prev] end
  node[prev], node[next], list.n = nil, nil, list.n - 1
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

local state = found[2] and cjson.decode(found[2]) or { ttl = 0, token = '0', lines = {}, busy = {}, todo = {}, leases = {} }
nodes.state = state
if leaseField then nodes[leaseField] = found[4] and cjson.decode(found[4]) end

-- Holds may have been forgotten. Each ends within a TTL, since no renewal from the last era counts.
local function beginEra(why)
  edit('state').era, state.replid = string.format('%d', micros), replid or state.replid
  state.closed, state.why = not ask.unguarded and now or nil, why
end

if not found[2] then
  put('format', FORMAT)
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

local function nextToken() -- a string, since cjson keeps only 14 digits
  edit('state').token = string.format('%d', math.max(tonumber(state.token) + 1, micros, opens * 1000))
  return state.token
end

---- News. A process hears of a grant or an eviction from its lease's log, until it says that it has.

local channels = {}

local function log(place, news)
  local owner = edit('L:' .. place.lease)
  if not owner.dead then
    owner.logged, news.seq = owner.logged + 1, place.seq
    put('N:' .. place.lease .. ':' .. owner.logged, news)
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

local function limitOf(line, permits)
  for limit in pairs(line.limits) do permits = math.min(permits, tonumber(limit)) end
  return permits
end

local function fits(line, mode, weight, permits)
  if line.holders == 0 then return true end
  return mode == line.mode and (mode == 'shared' or mode == 'weighted' and weight <= limitOf(line, permits) - line.taken)
end

local function count(line, place, n)
  local limit = string.format('%d', place.permits)
  local holders = (line.limits[limit] or 0) + n
  line.holders, line.taken, line.mode = line.holders + n, line.taken + n * place.weight, place.mode
  line.limits[limit] = holders > 0 and holders or nil
end

-- Lines with waiters are listed by the power of two of their number, for Snapshot.
local function rank(field, line)
  local waiters, size = line.n - line.holders, nil
  if waiters > 0 then size = tostring(select(2, math.frexp(waiters))) end
  if size == line.size then return end
  local busy = edit('state').busy
  if line.size then
    unlink(busy[line.size], 'bp', 'bn', line)
    if busy[line.size].n == 0 then busy[line.size] = nil end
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
    if not fits(line, place.mode, place.weight, place.permits) then break end
    unfinished = now < opens or budget <= 0
    if unfinished then break end
    if line.holders == 0 then -- its oldest hold is now the youngest
      unlink(edit('state').lines, 'ap', 'an', line)
      append(state.lines, 'ap', 'an', field, line)
    end
    edit(line.waiter).holds, place.since, line.waiter, budget = true, now, place.next, budget - 1
    count(line, place, 1)
    log(place, { token = place.token, claims = { place.claim } })
  end
  setTodo(field, line, unfinished)
  rank(field, line)
end

---- Records. One is a place for each of its keys. The first also has the label, and is in its lease's list.

local shortened = {} -- lines, to advance once all that goes in this call has gone

local function remove(id) -- returns how many places it had
  local field = 'P:' .. id .. ':0'
  local first = get(field)
  if not first then return 0 end
  unlink(edit('L:' .. first.lease), 'rp', 'rn', first)
  for claim = 0, first.claims - 1 do
    if claim > 0 then field = 'P:' .. id .. ':' .. claim end
    local place = get(field)
    local line = edit(place.line)
    if place.holds then count(line, place, -1) elseif line.waiter == field then line.waiter = place.next end
    unlink(line, 'prev', 'next', place)
    put(field, false)
    if line.n == 0 then
      setTodo(place.line, line, false)
      rank(place.line, line)
      unlink(edit('state').lines, 'ap', 'an', line)
      put(place.line, false)
    elseif line.waiter or line.size then
      shortened[#shortened + 1] = place.line
    end
  end
  return first.claims
end

local function standing(id)
  local first = get('P:' .. id .. ':0')
  local news = first and { seq = first.seq, token = first.token }
  for claim = 0, first and first.claims - 1 or -1 do
    if get('P:' .. id .. ':' .. claim).holds then
      news.claims = news.claims or {}
      news.claims[#news.claims + 1] = claim
    end
  end
  return news
end

local function admits(line, r, i)
  return now >= opens and (not line or not line.waiter and fits(line, r.mode, r.weight, r.permits[i]))
end

local function join(r)
  local id = ask.lease .. ':' .. r.seq
  if r.seq <= lease.seq then -- it has come before
    return standing(id) or { seq = r.seq, busy = r.try, gone = not r.try, claims = { 0 } }
  end
  lease.seq = r.seq
  for i = 1, r.try and #r.keys or 0 do
    if not admits(get('K:' .. r.keys[i]), r, i) then return { seq = r.seq, busy = true, claims = { i - 1 } } end
  end
  local token, held = nextToken(), {}
  for i, key in ipairs(r.keys) do
    local field, lineField = 'P:' .. id .. ':' .. (i - 1), 'K:' .. key
    local line = edit(lineField)
    local place = put(field, {
      lease = ask.lease, seq = r.seq, claim = i - 1, line = lineField, token = token, since = now,
      mode = r.mode, weight = r.weight, permits = r.permits[i], holds = admits(line, r, i) or nil,
      claims = i == 1 and #r.keys or nil, label = i == 1 and r.label or nil,
    })
    if not line then
      line = put(lineField, { holders = 0, taken = 0, limits = {}, n = 0, mode = r.mode })
      append(state.lines, 'ap', 'an', lineField, line)
    end
    append(line, 'prev', 'next', field, place)
    if i == 1 then append(lease, 'rp', 'rn', field, place) end
    if place.holds then
      count(line, place, 1)
    else
      line.waiter = line.waiter or field
      advance(lineField)
    end
    if place.holds then held[#held + 1] = i - 1 end
  end
  return { seq = r.seq, token = token, claims = held[1] and held }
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
  while dead.first and budget > 0 do budget = budget - remove(string.sub(dead.first, 3, -3)) end
  budget = budget - 1 - math.min(dead.logged - dead.swept, 400) / 4
  sweep(id, dead, dead.logged)
  if dead.first or dead.swept < dead.logged then return end
  unlink(edit('state').leases[list], 'prev', 'next', dead)
  if state.leases[list].n == 0 then state.leases[list] = nil end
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

local evicted = found[3] and get('P:' .. found[3] .. ':0')
if evicted then
  log(evicted, { gone = true })
  remove(found[3])
end
for _, id in ipairs(ask.leaves or {}) do remove(id) end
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
  local news = {}
  if ask.joins or ask.leaves or lease.swept < ask.heard then edit(leaseField).batch = ask.batch end
  sweep(ask.lease, lease, ask.heard)
  for i, r in ipairs(ask.joins or {}) do news[i] = join(r) end
  reply.heard = math.min(lease.logged, ask.heard + 200)
  for n = ask.heard + 1, reply.heard do news[#news + 1] = get('N:' .. ask.lease .. ':' .. n) or nil end
  reply.news = news[1] and news
end

-- Pages through a lease's records. A cursor that has gone starts it again.
function ops.records()
  local field, news = lives and (ask.from and get(ask.from) and ask.from or lease.first), {}
  while field and budget > 0 do
    news[#news + 1], budget = standing(string.sub(field, 3, -3)), budget - get(field).claims
    field = get(field).rn
  end
  reply.news, reply.next = news[1] and news, field or nil
end

-- Pages through the keys, by waiters or by age.
function ops.keys()
  local function busiestBelow(size)
    for smaller = size - 1, 1, -1 do
      if state.busy[tostring(smaller)] then return state.busy[tostring(smaller)].first end
    end
  end
  local field, keys = ask.from or ask.busy and busiestBelow(64) or not ask.busy and state.lines.first, {}
  local line = field and get(field)
  while line and #keys < ask.limit and budget > 0 do
    keys[#keys + 1], budget = string.sub(field, 3), budget - 1 - #field / 1024
    if ask.busy then field = line.bn or line.size and busiestBelow(tonumber(line.size)) else field = line.an end
    line = field and get(field)
  end
  reply.keys, reply.next = keys[1] and keys, line and field or nil
end

local function describe(field, n)
  local places = {}
  while field and #places < n do
    local p = get(field)
    local id = p.lease .. ':' .. p.seq
    local label = get('P:' .. id .. ':0').label
    places[#places + 1] = { record = id, token = p.token, mode = p.mode, weight = p.weight, age = now - p.since, label = label, name = get('L:' .. p.lease).name }
    field, budget = p.next, budget - 1 - #(label or '') / 1024
  end
  return places[1] and places
end

-- Describes the first few of ask.keys.
function ops.lines()
  reply.lines = {}
  for i, key in ipairs(ask.keys) do
    local line = get('K:' .. key) or { holders = 0, n = 0, limits = {} }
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

reply.era, reply.inUse, reply.lives = state.era, state.lines.n, lives or nil
if lives then reply.batch, reply.logged = lease.batch, lease.logged end
if now < opens then
  reply.closed, reply.why, wake = opens - now, state.why, math.min(wake or opens, opens)
elseif state.todo.first then
  wake = now
end
reply.more = reply.more or wake and wake <= now or nil
reply.wake = wake and math.max(1, wake - now)
return cjson.encode(reply)
