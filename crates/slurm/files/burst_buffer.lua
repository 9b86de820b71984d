-- Written by `warren slurm install`, which replaces it each time.
-- Slurm's burst buffer hooks, in the order in which it calls them.

local folder = string.match(debug.getinfo(1, "S").source, "^@(.*)/")
local warren = dofile(folder .. "/warren.lua")(folder)

--- Slurm removes it with the script.
---@param script string
---@return string
local function environment_beside(script)
    return string.match(script, "^(.*/)") .. "warren-environment"
end

---@return number
local function nothing_to_do()
    return slurm.SUCCESS
end

--- There are no pools, but this is the one hook that Slurm calls by the clock.
---@return number
function slurm_bb_pools()
    warren.start("sweep")
    return slurm.SUCCESS
end

slurm_bb_real_size = nothing_to_do
slurm_bb_test_data_in = nothing_to_do
slurm_bb_test_data_out = nothing_to_do
-- job_submit.lua has checked the job, as only there can its nodes be narrowed.
slurm_bb_job_process = nothing_to_do

---@param id string
---@param user string
---@param group string
---@param script string
---@return number, string
function slurm_bb_setup(id, user, group, _, _, script)
    return warren.call({ "setup", id, user, group, script, environment_beside(script) })
end

---@param id string
---@return number, string
function slurm_bb_data_in(id)
    return warren.call({ "data-in", id })
end

--- All of slurmctld waits for this one, so it only copies what setup wrote.
---@param script string
---@param path_file string
---@return number
function slurm_bb_paths(_, script, path_file)
    local source = assert(io.open(environment_beside(script)))
    local destination = assert(io.open(path_file, "w"))
    destination:write(source:read("*a"))
    source:close()
    destination:close()
    return slurm.SUCCESS
end

---@param id string
---@return number, string
function slurm_bb_pre_run(id)
    return warren.call({ "pre-run", id })
end

---@param id string
---@return number, string
function slurm_bb_post_run(id)
    return warren.call({ "post-run", id })
end

---@param id string
---@return number, string
function slurm_bb_data_out(id)
    return warren.call({ "data-out", id })
end

---@param id string
---@param hurry string
---@return number, string
function slurm_bb_job_teardown(id, _, hurry)
    return warren.call({ "teardown", id, hurry == "true" and "--hurry" or nil })
end

--- `scontrol show bbstat`.
---@param ... string
---@return number, string
function slurm_bb_get_status(...)
    local _, output = warren.call({ "status", "--", ... })
    return slurm.SUCCESS, output .. "\n"
end
