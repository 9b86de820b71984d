-- Written by `warren slurm install`, which replaces it each time.
-- What burst_buffer.lua and job_submit.lua share. It gives a function of the folder that it is in.

-- ESLURM_INVALID_BURST_BUFFER_REQUEST, which older releases do not name to Lua.
local INVALID_REQUEST = slurm.ESLURM_INVALID_BURST_BUFFER_REQUEST or 2094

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
        local text = (job.burst_buffer or "") .. "\n" .. (job.script or "")
        if not string.find(text, "#[Dd][Ww]") then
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
        local arguments = { "submit", if_given(job.user_id), if_given(job.group_id), script }
        for option, value in pairs({
            among = table.concat(among, ","),
            required = job.req_nodes,
            excluded = job.exc_nodes,
            fewest = if_given(job.min_nodes),
            most = if_given(job.max_nodes),
        }) do
            table.insert(arguments, "--" .. option .. "=" .. value)
        end
        local code, output = warren.call(arguments)
        os.remove(script)
        if code ~= slurm.SUCCESS then
            slurm.log_user("%s", output)
            return INVALID_REQUEST
        end

        local excluded = string.match(output, "exclude=(%S+)")
        if excluded then
            job.exc_nodes = job.exc_nodes and job.exc_nodes .. "," .. excluded or excluded
        end
        if string.find(output, "storage=yes") then
            job.burst_buffer = "#BB_LUA warren" .. (job.burst_buffer and "\n" .. job.burst_buffer or "")
        end
        return slurm.SUCCESS
    end

    return warren
end
