-- Argo CD's health check for a ModelDeployment. docs/kubernetes.md says where it goes.
local under_way = {
  Pending = true, Prefetching = true, Progressing = true, Queued = true, RollingOut = true, Starting = true,
}

if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "the operator has not seen this spec yet"}
end

local conditions = {}
for _, condition in ipairs(obj.status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready
if ready.reason == "Stopped" then
  return {status = "Suspended", message = ready.message}
end

local health = {status = "Healthy", message = ready.message}
for _, name in ipairs({"Ready", "Adapted", "Promoted"}) do
  local condition = conditions[name]
  -- A sleeping model has no adapters loaded, and a canary with nothing to compare with gets all requests.
  local is_idle = condition and (condition.reason == "NoBaseline" or (name == "Adapted" and ready.reason == "Asleep"))
  if condition and condition.status ~= "True" and not is_idle then
    if not under_way[condition.reason] then
      return {status = "Degraded", message = condition.reason .. ": " .. condition.message}
    end
    health = {status = "Progressing", message = condition.message}
  end
end
return health
