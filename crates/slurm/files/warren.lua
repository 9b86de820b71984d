-- Written by `warren slurm install`, which replaces it each time.
-- What burst_buffer.lua and job_submit.lua share. It gives a function of the folder that it is in.

-- ESLURM_INVALID_BURST_BUFFER_REQUEST, which older releases do not name to Lua.
local INVALID_REQUEST = slurm.ESLURM_INVALID_BURST_BUFFER_REQUEST or 2094

-- Whether a job with no directives gets storage too, as `--every-job` asks.
local EVERY_JOB = "@EVERY_JOB@" == "true"

--- The job's generic resources with `flash`, in place of any flash that it asked for itself.
---@param asked string|nil
---@param flash string
---@return string
local function with_flash(asked, flash)
    local all = {}
    for item in string.gmatch(asked or "", "[^,]+") do
        local name = string.match(item, "^gres[:/]([^:=]+)") or item
        if name ~= "flash" and name ~= "none" then
            table.insert(all, item)
        end
    end
    table.insert(all, flash)
    return table.concat(all, ",")
end

--- A job that another has submitted inherits what kept that one's steps from taking all its flash.
--- It would keep this one's steps from their GPUs, and Slurm has no way to unset it.
---@param job table
---@return boolean is_mended
local function mend_inherited_gres(job)
    if not job.script or job.environment.SLURM_GRES ~= "flash:0" then
        return true
    end
    local others = string.gsub(with_flash(job.tres_per_node, "flash:0"), "gres[:/]", "")
    job.environment.SLURM_GRES = others
    return not (job.tres_per_job or job.tres_per_task and string.find(job.tres_per_task, "gres") or job.tres_per_socket)
end

---@param word string|number
---@return string
local function quoted(word)
    return "'" .. string.gsub(word, "'", "'\\''") .. "'"
end

---@param count number|nil
---@return string|nil
local function if_given(count)
    return count and count ~= slurm.NO_VAL and string.format("%d", count) or nil
end

--- Whether `text` has a line that warren would take for a directive, or refuse as nearly one. All of
--- slurmctld waits meanwhile, so other jobs must not cost a process.
---@param text string
---@return boolean
local function may_have_directives(text)
    local patterns = { "#[Dd][Ww]", "\n[^\nA-Za-z0-9]*[Dd][Ww]", "#[Ff][Ll][Uu][Xx]:" }
    for _, pattern in ipairs(patterns) do
        if string.find(text, pattern) then
            return true
        end
    end
    return false
end

--- Tells warren's hooks how a job with storage has ended, which squeue cannot before Slurm 23.11.
---@param id string
---@return number
local function tell_state(id)
    local job = slurm.jobs[id]
    if job and job.burst_buffer then
        -- The lowest byte is the state, and the rest are flags.
        local names = { [0] = "PENDING", [3] = "COMPLETED", [5] = "FAILED" }
        slurm.log_user("warren-state=%s", names[job.job_state % 256] or "OTHER")
    end
    return INVALID_REQUEST
end

---@param folder string
---@return table
return function(folder)
    local warren = {}

    --- Runs `warren slurm`.
    ---@param arguments string[]
    ---@return number, string Slurm's code for the outcome, and all that was printed.
    function warren.call(arguments)
        local words = { quoted(folder .. "/warren-slurm") }
        for _, argument in ipairs(arguments) do
            table.insert(words, quoted(argument))
        end
        -- Lua 5.1 does not give a command's exit status.
        local pipe = assert(io.popen(table.concat(words, " ") .. ' 2>&1; echo " $?"'))
        local output, status = string.match(pipe:read("*a"), "^(.-)\n? (%d+)\n$")
        pipe:close()
        return status == "0" and slurm.SUCCESS or slurm.ERROR, output or "warren did not finish"
    end

    --- Does not wait for it: it asks slurmctld, which may itself be waiting for the caller.
    ---@param command string
    function warren.start(command)
        os.execute(quoted(folder .. "/warren-slurm") .. " " .. quoted(command) .. " </dev/null >/dev/null 2>&1 &")
    end

    --- Checks a job's #DW lines, and marks it as one for burst_buffer.lua.
    ---@param job table
    ---@param partitions table<string, table>
    ---@return number
    function warren.admit(job, partitions)
        local asked_about = string.match(job.comment or "", "^warren%-state%-of%-(%d+)$")
        if asked_about then
            return tell_state(asked_about)
        end
        if not mend_inherited_gres(job) then
            slurm.log_user("warren: the job would inherit SLURM_GRES and lose its GPUs; use `env -u SLURM_GRES sbatch`")
            return INVALID_REQUEST
        end
        local text = (job.burst_buffer or "") .. "\n" .. (job.script or "")
        if not EVERY_JOB and not job.burst_buffer and not may_have_directives(text) then
            return slurm.SUCCESS
        end
        local script = os.tmpname()
        local file = assert(io.open(script, "w"))
        file:write(text)
        file:close()

        local among = {}
        for _, partition in pairs(partitions) do
            table.insert(among, partition.nodes or "")
        end
        -- Only a batch job has one here.
        local environment = job.script and job.environment or {}
        local arguments = { "submit", if_given(job.user_id), if_given(job.group_id), script }
        for option, value in pairs({
            among = table.concat(among, ","),
            required = job.req_nodes,
            excluded = job.exc_nodes,
            fewest = if_given(job.min_nodes),
            most = if_given(job.max_nodes),
            name = job.name,
            folder = job.work_dir,
            ["submit-folder"] = environment.SLURM_SUBMIT_DIR,
            home = environment.HOME,
            array = job.array_inx,
            ["every-job"] = EVERY_JOB and "true" or nil,
            component = if_given(job.het_job_offset),
        }) do
            table.insert(arguments, "--" .. option .. "=" .. value)
        end
        local code, output = warren.call(arguments)
        os.remove(script)
        if code ~= slurm.SUCCESS then
            slurm.log_user("%s", output)
            return INVALID_REQUEST
        end

        local excluded = string.match(output, "\nexclude=(%S+)")
        if excluded then
            job.exc_nodes = job.exc_nodes and job.exc_nodes .. "," .. excluded or excluded
        end
        local flash = string.match(output, "\nflash=(%S+)")
        if flash then
            job.tres_per_node = with_flash(job.tres_per_node, flash)
        end
        local stamp = string.match(output, "\nstamp=([^\n]+)")
        if stamp then
            job.burst_buffer = "#BB_LUA warren\n" .. stamp .. (job.burst_buffer and "\n" .. job.burst_buffer or "")
        end
        return slurm.SUCCESS
    end

    return warren
end
