-- The replication ID, under which this server has lost no write; or nil, and why there is no such ID.
-- Redis takes a new one at each promotion and restart, and shows the last as `master_replid2`. Dragonfly does neither.
local function read_lineage()
  local text = info('replication')
  if not text then return nil, 'it does not let scripts call INFO' end
  local id = string.match(text, 'master_replid:(%x+)')
  if id and string.find(text, 'master_replid2:', 1, true) then return id end
  return nil, 'it has no replication ID that changes at a failover'
end

