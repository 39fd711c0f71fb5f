-- What each key holds.

return call('MGET', unpack(KEYS))
